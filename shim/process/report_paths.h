#pragma once

#include <string>

namespace cumemshim {

std::string AbsolutePath(const std::string& path);

// Replaces %p, %r, %h and %%, and makes the path absolute, since the program may change directory.
std::string ExpandReportPath(const std::string& pattern);

// Empty if a report could be written to `path` now.
std::string WhyUnwritable(const std::string& path);

}  // namespace cumemshim

#pragma once

#include <string>

#include "reporter/job.h"

namespace cumemshim {

std::string AbsolutePath(const std::string& path);

// Replaces %p, %r, %h and %%, and makes the path absolute, since the program may change directory.
std::string ExpandPath(const std::string& pattern, const Job& job);
// Also keeps ranks from sharing a file: without %r or %p, "run.json" becomes "run.rank3.json".
std::string ExpandReportPath(const std::string& pattern, const Job& job);
// Whether the pattern has % and this letter.
bool HasField(const std::string& pattern, char letter);
// A device or a pipe, which is written in place.
bool IsStream(const std::string& path);

// Empty if a report could be written to `path` now, else a sentence.
std::string WhyUnwritable(const std::string& path);

}  // namespace cumemshim

// Reports on disk.
#pragma once

#include <string>
#include <string_view>

#include "pool/settings/settings.h"
#include "reporter/report.h"

namespace cumemshim {

std::string Render(const Report& report, ReportFormat format);

// Returns 0 or an errno. A reader of a regular file sees either the old contents or all of the new.
int WriteFileAtomically(const std::string& path, std::string_view contents);
// Returns false, with errno set, on failure.
bool WriteAll(int fd, std::string_view contents);
// Reads to the end, or a little past `most`. Returns false, with errno set, on failure.
bool ReadAll(int fd, std::size_t most, std::string& contents);
bool ReadFile(const std::string& path, std::size_t most, std::string& contents);

}  // namespace cumemshim

// The subcommands. Each returns the exit status.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include <span>
#include "pool/settings/settings.h"
#include "reporter/formats/lines.h"
#include "reporter/report.h"
#include "reporter/symbols/source_lines.h"

namespace cumemshim {

inline constexpr int kUsageStatus = 2;

// `flags` are settings by variable name, and take the place of those in the environment.
int RunCommand(const Variables& flags, std::vector<std::string> program);
// A folder stands for its state files, and no path at all for the state folder.
int ReportCommand(std::vector<std::string> paths, ReportFormat format);
// Reads addresses from stdin and prints their source lines, for the library.
int LinesCommand(const std::string& path);
int DoctorCommand();

// None if the file cannot be read.
SourceLines LinesOf(const std::string& path, std::span<const std::uint64_t> addresses);

// From JSON or a state file. Throws BadReport.
Report LoadReport(const std::string& path);

inline void Say(const Lines& lines) { std::fputs(JoinLines(lines).c_str(), stderr); }

}  // namespace cumemshim

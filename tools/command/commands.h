// The subcommands. Each returns the exit status.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "pool/settings/settings.h"
#include "reporter/formats/lines.h"
#include "reporter/report.h"

namespace cumemshim {

inline constexpr int kUsageStatus = 2;

// `flags` are settings by variable name, and take the place of those in the environment.
int RunCommand(const Variables& flags, std::vector<std::string> program);
int ReportCommand(const std::vector<std::string>& files, ReportFormat format);
// Reads addresses from stdin and prints their source lines, for the library.
int LinesCommand(const std::string& path);

// Throws BadReport.
Report LoadReport(const std::string& path);

inline void Say(const Lines& lines) { std::fputs(JoinLines(lines).c_str(), stderr); }

}  // namespace cumemshim

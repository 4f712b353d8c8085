// The subcommands of `cumemshim`. main.cc parses the command line and calls one of these, which
// returns the exit status.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reporter/settings/settings.h"
#include "reporter/symbols/source_lines.h"
#include "tools/command/output.h"

namespace cumemshim {

inline constexpr int kUsageStatus = 2;

// Runs a program under the shim. `flags` holds settings by variable name, which override the
// environment.
int RunCommand(const Variables& flags, std::vector<std::string> program);

struct ReportRequest {
  // These are pids, files and folders. A folder stands for the reports and state files in it, and
  // no source at all for the state folder.
  std::vector<std::string> sources;
  std::string output;  // If this is empty, the report is printed.
  bool each = false;   // Every process is also printed by itself.
  bool full = false;   // The text for a pid is as long as that for a file.
};
// Prints or converts reports.
int ReportCommand(const ReportRequest& request, ReportFormat format);
// Compares two reports. If a peak rose by more than a given tolerance, it exits as a failed gate
// does.
int DiffCommand(const std::string& old_path, const std::string& new_path,
                const std::string& tolerance);
// Marks the end of a running process's warm-up in its state file.
int WarmCommand(const std::string& pid);
// Shows the running processes, every `interval` seconds.
int TopCommand(std::string folder, double interval, bool once);
// Reads addresses from stdin and prints their source lines, for the library.
int LinesCommand(const std::string& path);
// Checks that the shim works on this machine's GPU. Unless `record` is empty, it saves a recording
// in that file.
int DoctorCommand(const std::string& record);

// Looks up addresses in a binary's debug information. The result is empty if it cannot be read.
SourceLines ReadDwarfLines(const std::string& path, std::span<const std::uint64_t> addresses);

}  // namespace cumemshim

// Finds and opens reports and state files, for `report`, `diff`, `top` and `doctor`.
#pragma once

#include <string>
#include <vector>

#include "reporter/io/files.h"
#include "reporter/model/summary.h"

namespace cumemshim {

// Returns whether `source` is a number that is not the name of a file.
bool IsPid(const std::string& source);
// Opens the state file of the process with this pid, as `open` would. Throws BadFile.
Descriptor OpenStateOf(const std::string& pid, int access);
// Opens a JSON report or a state file, whichever it is. A pid stands for its state file, and "-"
// for standard input. Throws BadFile.
Summary LoadReport(const std::string& source);

// Returns CUMEMSHIM_STATE_DIR, or its default.
std::string StateFolder();
// Leaves out files that are still being created. In the state folder it also leaves out those of
// other users.
std::vector<std::string> StateFilesIn(const std::string& folder);

}  // namespace cumemshim

// Nothing tidies up after a process that is killed, so the next one to start does.
#pragma once

#include <string>

namespace cumemshim {

inline constexpr const char* kStatePrefix = "cumemshim-";
inline constexpr const char* kGroupExtension = ".group";

// Leaves those of running processes, and of the last few that died.
void RemoveOldStateFiles(const std::string& folder);
// Leaves those that have a member.
void RemoveOldGroupFiles(const std::string& folder);

}  // namespace cumemshim

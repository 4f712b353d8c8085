// Runs a program as our child, while to everyone else this process is that program.
#pragma once

#include <string>
#include <vector>

namespace cumemshim {

// Passes on the signals that the program did not get itself, and takes it along if we are killed.
// Returns the wait status; throws std::system_error if it cannot start.
int RunToEnd(std::vector<std::string>& program);

// Lets a calling shell tell Ctrl-C from a failure. Returns its status for that, if we survive.
int DieOf(int signal);

}  // namespace cumemshim

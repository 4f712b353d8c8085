// Starts a program under the shim, and stands in for it: signals go to it, and its status is ours.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "tools/command/commands.h"
#include "tools/command/launch.h"
#include "tools/command/tree_summary.h"

namespace cumemshim {
namespace {

// The statuses that a shell gives.
constexpr int kCannotRunStatus = 126;
constexpr int kNotFoundStatus = 127;

// Dying of the same signal lets a calling shell tell Ctrl-C from a failure.
int DieLike(int signal) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  return 128 + signal;
}

}  // namespace

int RunCommand(const Variables& flags, std::vector<std::string> program) {
  for (const auto& [variable, value] : flags) setenv(variable.c_str(), value.c_str(), 1);
  const ParsedSettings parsed = ParseSettings(OurVariables(environ));
  for (const std::string& error : parsed.errors) Say({"error: " + error});
  if (!parsed.errors.empty()) return kBadSettingStatus;

  int status = 0;
  bool gate_failed = false;
  {
    const RunFolder folder;
    Preload(folder.path());
    try {
      status = RunToEnd(program);
    } catch (const std::system_error& failure) {
      Say({failure.what()});
      return failure.code().value() == ENOENT ? kNotFoundStatus : kCannotRunStatus;
    }
    gate_failed = SummariseTree(folder.path(), parsed.settings);
  }
  if (WIFSIGNALED(status)) return DieLike(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 && gate_failed ? parsed.settings.exit_code : WEXITSTATUS(status);
}

}  // namespace cumemshim

// Starts a program under the shim, and stands in for it: signals go to it, and its status is ours.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "tools/command/commands.h"
#include "tools/command/tree_summary.h"

namespace cumemshim {
namespace {

namespace fs = std::filesystem;

// The statuses that a shell gives.
constexpr int kCannotRunStatus = 126;
constexpr int kNotFoundStatus = 127;

fs::path FindLibrary() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& place : {folder.parent_path() / "lib", folder}) {
    if (fs::exists(place / "libcumemshim.so")) return place / "libcumemshim.so";
  }
  throw std::runtime_error("libcumemshim.so is not in " + (folder.parent_path() / "lib").string());
}

fs::path MakeRunFolder() {
  std::string name = fs::absolute(fs::temp_directory_path()) / "cumemshim-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::runtime_error("cannot make the folder " + name + ": " + std::strerror(errno));
  }
  return name;
}

void Preload(const fs::path& run_folder) {
  std::string preload = FindLibrary();
  // The loader splits its list at these, and has no quoting.
  if (preload.find_first_of(" :") != std::string::npos) {
    const fs::path link = run_folder / "libcumemshim.tmp";
    fs::create_symlink(preload, link);
    preload = link;
  }
  // Ours comes first, so that it sees dlsym and ioctl; AddressSanitizer insists on that place.
  if (const char* const existing = std::getenv("LD_PRELOAD"); existing != nullptr && *existing) {
    const bool has_sanitizer = std::strstr(existing, "asan") != nullptr;
    preload = has_sanitizer ? existing + (":" + preload) : preload + ":" + existing;
  }
  setenv("LD_PRELOAD", preload.c_str(), 1);
  setenv(kRunDirVariable, run_folder.c_str(), 1);
}

// Returns the wait status.
int RunToEnd(std::vector<std::string>& program) {
  sigset_t watched;
  sigset_t original;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &original);

  std::vector<char*> arguments;
  arguments.reserve(program.size() + 1);
  for (std::string& argument : program) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &original);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + program[0]);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&watched, &info);
    // What the terminal sends has reached the program already.
    if (signal > 0 && signal != SIGCHLD && info.si_code != SI_KERNEL) kill(child, signal);
  }
  return status;
}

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
    const fs::path folder = MakeRunFolder();
    const absl::Cleanup remove_folder = [&] {
      std::error_code ignored;
      fs::remove_all(folder, ignored);
    };
    Preload(folder);
    try {
      status = RunToEnd(program);
    } catch (const std::system_error& failure) {
      Say({failure.what()});
      return failure.code().value() == ENOENT ? kNotFoundStatus : kCannotRunStatus;
    }
    gate_failed = SummariseTree(folder, parsed.settings);
  }
  if (WIFSIGNALED(status)) return DieLike(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 && gate_failed ? parsed.settings.exit_code : WEXITSTATUS(status);
}

}  // namespace cumemshim

#include "tools/command/launch.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <cstring>
#include <system_error>
#include "pool/settings/settings.h"

namespace cumemshim {
namespace {

namespace fs = std::filesystem;

sigset_t SignalMask() {
  sigset_t mask;
  sigprocmask(SIG_BLOCK, nullptr, &mask);
  return mask;
}

fs::path FindLibrary() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& place : {folder.parent_path() / "lib", folder}) {
    if (fs::exists(place / "libcumemshim.so")) return place / "libcumemshim.so";
  }
  throw std::runtime_error("libcumemshim.so is not in " + (folder.parent_path() / "lib").string());
}

}  // namespace

RunFolder::RunFolder() {
  std::string name = fs::absolute(fs::temp_directory_path()) / "cumemshim-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::runtime_error("cannot make the folder " + name + ": " + std::strerror(errno));
  }
  path_ = name;
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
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
  // The library's own default is not seen by a program that has defaults too.
  const char* const options = std::getenv("ASAN_OPTIONS");
  setenv("ASAN_OPTIONS",
         ("verify_asan_link_order=0:" + std::string(options != nullptr ? options : "")).c_str(), 1);
  setenv(kRunDirVariable, run_folder.c_str(), 1);
}

int RunToEnd(std::vector<std::string>& program) {
  sigset_t watched;
  // They stay blocked afterwards, so that the summary is written; each program gets the first mask.
  static const sigset_t original = SignalMask();
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, nullptr);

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

}  // namespace cumemshim

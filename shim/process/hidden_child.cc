#include "shim/process/hidden_child.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "pool/units.h"
#include "reporter/files.h"

namespace cumemshim {
namespace {

// Enough for gigabytes of debug information; a helper that hangs must not hang the host's exit.
constexpr timespec kTimeLimit{.tv_sec = 30};

// Above the standard three, which the host may have closed.
int MemoryFile() {
  const int low = memfd_create("cumemshim", MFD_CLOEXEC);
  if (low < 0) return -1;
  const int fd = fcntl(low, F_DUPFD_CLOEXEC, 3);
  close(low);
  return fd;
}

struct Launch {
  std::vector<char*> arguments;
  int in = -1;
  int out = -1;
  posix_spawnattr_t attributes{};
};

// A child that was cloned with no exit signal is invisible to its parent, but exec would undo that.
// So this go-between never execs: it starts the program and waits for it. It shares our memory,
// and this thread sleeps until it ends.
int GoBetween(void* data) {
  Launch& launch = *static_cast<Launch*>(data);
  std::signal(SIGCHLD, SIG_DFL);
  // Its descriptors are its own. posix_spawn's file actions would call the host's malloc.
  dup2(launch.in, STDIN_FILENO);
  dup2(launch.out, STDOUT_FILENO);
  close(STDERR_FILENO);
  open("/dev/null", O_WRONLY);
  char* no_environment = nullptr;
  pid_t child = 0;
  if (posix_spawnp(&child, launch.arguments[0], nullptr, &launch.attributes,
                   launch.arguments.data(), &no_environment) != 0) {
    return 0;
  }
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  if (sigtimedwait(&child_ended, nullptr, &kTimeLimit) < 0) kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return 0;
}

void RunThroughGoBetween(Launch& launch) {
  std::vector<char> stack(256 * kKiB);
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  // The host's handlers must not run in the go-between.
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t pid = clone(GoBetween, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &launch);
  if (pid > 0) waitpid(pid, nullptr, __WALL);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

std::string RunHiddenChild(std::vector<std::string> arguments, const std::string& input) {
  const int in = MemoryFile();
  const int out = MemoryFile();
  Launch launch{.in = in, .out = out};
  posix_spawnattr_init(&launch.attributes);
  const absl::Cleanup clean_up = [&] {
    posix_spawnattr_destroy(&launch.attributes);
    close(in);
    close(out);
  };
  if (in < 0 || out < 0 || !WriteAll(in, input) || lseek(in, 0, SEEK_SET) != 0) return "";

  for (std::string& argument : arguments) launch.arguments.push_back(argument.data());
  launch.arguments.push_back(nullptr);
  // The mask that goes with this flag is empty, so Ctrl-C reaches the program.
  posix_spawnattr_setflags(&launch.attributes, POSIX_SPAWN_SETSIGMASK);
  RunThroughGoBetween(launch);

  std::string output;
  if (lseek(out, 0, SEEK_SET) == 0) ReadAll(out, 256 * kMiB, output);
  return output;
}

}  // namespace cumemshim

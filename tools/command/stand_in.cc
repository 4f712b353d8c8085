#include "tools/command/stand_in.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <map>
#include <system_error>
#include <thread>

#include "reporter/state/descriptor.h"
#include "tools/command/group_listener.h"

namespace cumemshim {
namespace {

// Time for a sender that signals each process in turn, as systemd, Slurm and `timeout` do.
constexpr std::chrono::milliseconds kRestOfTheRound{50};
// How long a signal that only the listener got can hide one of ours.
constexpr timespec kListenerMemory{.tv_sec = 1};

// All but job control, which has to stop us too, and what our own writes raise.
sigset_t WatchedSignals() {
  sigset_t watched;
  sigfillset(&watched);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGPIPE, SIGXFSZ})
    sigdelset(&watched, signal);
  return watched;
}

// What we were started with, for the program to start with.
struct Inherited {
  sigset_t mask;
  sighandler_t on_child;
};

// They stay blocked after the program has ended, so that the summary is written.
Inherited TakeOverSignals() {
  const sigset_t watched = WatchedSignals();
  Inherited inherited{.on_child = std::signal(SIGCHLD, SIG_DFL)};
  sigprocmask(SIG_BLOCK, &watched, &inherited.mask);
  return inherited;
}

// Not posix_spawn, which cannot ask for a signal at the parent's death.
pid_t Start(std::vector<std::string>& program) {
  static const Inherited inherited = TakeOverSignals();
  const auto failure = [&](int error) {
    return std::system_error(error, std::generic_category(), "cannot run " + program[0]);
  };
  std::vector<char*> arguments;
  arguments.reserve(program.size() + 1);
  for (std::string& argument : program) arguments.push_back(argument.data());
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw failure(errno);
  const Descriptor exec_error(ends[0]);
  const pid_t parent = getpid();
  const pid_t child = fork();
  int error = errno;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    std::signal(SIGCHLD, inherited.on_child);
    sigprocmask(SIG_SETMASK, &inherited.mask, nullptr);
    execvp(arguments[0], arguments.data());
    error = errno;
    _exit(write(ends[1], &error, sizeof(error)) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  close(ends[1]);
  if (child < 0) throw failure(error);
  if (read(exec_error.get(), &error, sizeof(error)) <= 0) return child;
  waitpid(child, nullptr, 0);
  throw failure(error);
}

// Signals that came at about the same time.
class Round {
 public:
  Round() { sigemptyset(&to_group_); }

  // Returns 0 if none comes in time.
  int Receive(const timespec& patience) {
    static const sigset_t watched = WatchedSignals();
    siginfo_t info{};
    const int signal = sigtimedwait(&watched, &info, &patience);
    if (signal < 0) return 0;
    if (signal == SIGCHLD) return signal;
    // As in the kernel, only real-time signals are queued.
    counts_[signal] = signal < SIGRTMIN ? 1 : counts_[signal] + 1;
    // The keyboard's are known even with no listener.
    if (info.si_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT))
      sigaddset(&to_group_, signal);
    return signal;
  }

  // The listener has the last word, so that it has been asked about every signal that we have.
  void Finish(GroupListener& listener) {
    do {
      listener.TakeHeard(to_group_);
    } while (Receive({}) != 0);
  }

  void PassOn(pid_t child) const {
    const bool is_in_our_group = getpgid(child) == getpgrp();
    for (const auto& [signal, count] : counts_) {
      const int delivered = is_in_our_group ? sigismember(&to_group_, signal) : 0;
      for (int i = delivered; i < count; ++i) kill(child, signal);
    }
  }

 private:
  std::map<int, int> counts_;
  sigset_t to_group_{};
};

}  // namespace

int RunToEnd(std::vector<std::string>& program) {
  const pid_t child = Start(program);
  // After the program, or it could hear a signal that the program was not there for.
  GroupListener listener;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    Round round;
    const int first = round.Receive(kListenerMemory);
    if (first != 0 && first != SIGCHLD) std::this_thread::sleep_for(kRestOfTheRound);
    round.Finish(listener);
    round.PassOn(child);
  }
  return status;
}

int DieOf(int signal) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  return 128 + signal;
}

}  // namespace cumemshim

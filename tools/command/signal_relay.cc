#include "tools/command/signal_relay.h"

#include <unistd.h>

#include <algorithm>

namespace cumemshim {
namespace {

// Time for a sender that signals each process in turn, as systemd, Slurm and `timeout` do.
constexpr std::chrono::nanoseconds kRound = std::chrono::milliseconds(50);

std::chrono::steady_clock::time_point SteadyNow() { return std::chrono::steady_clock::now(); }

}  // namespace

sigset_t SignalRelay::Watched() {
  sigset_t watched;
  sigfillset(&watched);
  // A shell waits for us to stop too.
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&watched, signal);
  return watched;
}

void SignalRelay::Step() {
  Receive();
  Listen();
  PassOnDue();
}

void SignalRelay::Receive() {
  const std::chrono::nanoseconds left = queue_.empty() ? kRound : queue_.front().due - SteadyNow();
  const timespec patience{.tv_nsec = std::max<long>(left.count(), 0)};
  const sigset_t watched = Watched();
  siginfo_t info{};
  const int signal = sigtimedwait(&watched, &info, &patience);
  if (signal < 0 || signal == SIGCHLD) return;
  // The child meant it for its parent, or a write of our own raised it.
  if (info.si_code <= SI_USER && (info.si_pid == child_ || info.si_pid == getpid())) return;
  // These are known even with no listener.
  const bool is_typed = info.si_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
  queue_.push_back({signal, SteadyNow() + kRound, is_typed});
}

void SignalRelay::Listen() {
  for (const int signal : listener_.TakeHeard()) heard_[signal] = SteadyNow() + kRound;
  for (Waiting& waiting : queue_) waiting.went_to_group |= heard_.contains(waiting.signal);
  // We may have been slow to take our own copy.
  const Time now = SteadyNow();
  sigset_t pending;
  sigpending(&pending);
  std::erase_if(heard_, [&](const auto& heard) {
    return heard.second <= now && sigismember(&pending, heard.first) == 0;
  });
}

void SignalRelay::PassOnDue() {
  for (; !queue_.empty() && queue_.front().due <= SteadyNow(); queue_.pop_front()) {
    const Waiting& first = queue_.front();
    if (!first.went_to_group || getpgid(child_) != getpgrp()) kill(child_, first.signal);
  }
}

}  // namespace cumemshim

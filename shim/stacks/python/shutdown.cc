#include "shim/stacks/python/shutdown.h"

#include <unistd.h>

#include <atomic>
#include <utility>

#include "shim/os/wait.h"
#include "shim/stacks/python/c_api.h"

namespace cumemshim {
namespace {

constinit std::atomic<void (*)()> exit_work = nullptr;
constinit std::atomic<pid_t> listening_process = 0;
constinit std::atomic<bool> is_watched = false;
constinit std::atomic<bool> is_ending = false;
constinit std::atomic<int> readers = 0;
constinit thread_local bool is_finalizing_thread [[gnu::tls_model("initial-exec")]] = false;
constinit thread_local bool keeps_gil [[gnu::tls_model("initial-exec")]] = false;

PythonObject* AtPythonExit(PythonObject* /*self*/, PythonObject* /*arguments*/) {
  // A forked child has the parent's count of readers, and none of its threads.
  if (getpid() == listening_process) {
    if (void (*const work)() = exit_work) work();
    is_finalizing_thread = is_ending = true;
    WaitForNone(readers);
  }
  return PythonApi::Get().build("");
}

// The interpreter calls this on its main thread, with the GIL held.
int RegisterAtExit(void* /*unused*/) {
  static PythonMethod definition{"cumemshim", reinterpret_cast<void*>(AtPythonExit),
                                 PythonMethod::kTakesNoArguments};
  const PythonApi& python = PythonApi::Get();
  const PythonRef module = OwnResult(python.import("atexit"));
  const PythonRef callback = OwnResult(python.new_function(&definition, nullptr, nullptr));
  if (module && callback)
    OwnResult(python.call_method(module.get(), "register", "O", callback.get()));
  return 0;
}

}  // namespace

void SetPythonExitWork(void (*work)()) { exit_work = work; }

void WatchForPythonShutdown() {
  if (is_watched.load(std::memory_order_relaxed) || is_watched.exchange(true)) return;
  listening_process = getpid();
  // This fails while the interpreter's queue is full, and the next stack then tries again.
  is_watched = PythonApi::Get().add_pending_call(RegisterAtExit, nullptr) == 0;
}

GilIsHeld::GilIsHeld() : was_held_(std::exchange(keeps_gil, true)) {}

GilIsHeld::~GilIsHeld() { keeps_gil = was_held_; }

PythonReading::PythonReading() : is_counted_(!keeps_gil) {
  if (is_counted_) ++readers;
}

PythonReading::~PythonReading() {
  if (is_counted_) --readers;
}

// The interpreter's own flag covers a program that has cleared its atexit callbacks.
bool PythonReading::is_allowed() const {
  return (!is_ending || is_finalizing_thread) && PythonApi::Get().is_finalizing() == 0;
}

}  // namespace cumemshim

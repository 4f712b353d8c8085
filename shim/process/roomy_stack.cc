#include "shim/process/roomy_stack.h"

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "pool/units.h"

// Not swapcontext, which exceptions cannot cross and which makes a host's sanitizer print warnings.
extern "C" void cumemshim_call_on_stack(void* argument, void (*function)(void*), void* top);

namespace cumemshim {
namespace {

// Demangling one long name can take over 100 KiB.
constexpr Bytes kEnoughStack = 512 * kKiB;
constexpr Bytes kOwnStack = 4 * kMiB;

// Zero on a stack that is not the thread's own.
Bytes StackLeft() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* bottom = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);
  const Bytes left = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) -
                     reinterpret_cast<std::uintptr_t>(bottom);
  return left < size ? left : 0;
}

}  // namespace

void OnRoomyStack(absl::FunctionRef<void()> work) {
  void* const stack = StackLeft() >= kEnoughStack
                          ? MAP_FAILED
                          : mmap(nullptr, kOwnStack, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return work();
  mprotect(stack, kLargestPage, PROT_NONE);
  // A handler may look at the stack that it finds, as a garbage collector's does.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const absl::Cleanup come_back = [&] {
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    munmap(stack, kOwnStack);
  };
  cumemshim_call_on_stack(
      &work, [](void* argument) { (*static_cast<decltype(work)*>(argument))(); },
      static_cast<char*>(stack) + kOwnStack);
}

}  // namespace cumemshim

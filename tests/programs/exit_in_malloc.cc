// Exits as a signal handler would that had interrupted malloc. Any use of malloc after that would
// hang such a program, and gives status 99 here.
#include "tests/programs/harness.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_calloc(std::size_t count, std::size_t size);
extern "C" void* __libc_realloc(void* memory, std::size_t size);
// NOLINTEND(bugprone-reserved-identifier)

namespace {

bool heap_is_locked = false;

void* IfUnlocked(void* memory) {
  if (heap_is_locked) _exit(99);
  return memory;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" void* malloc(std::size_t size) { return IfUnlocked(__libc_malloc(size)); }
extern "C" void* calloc(std::size_t count, std::size_t size) {
  return IfUnlocked(__libc_calloc(count, size));
}
extern "C" void* realloc(void* memory, std::size_t size) {
  return IfUnlocked(__libc_realloc(memory, size));
}
#pragma GCC visibility pop

void Leak() {
  CUdeviceptr block = 0;
  CHECK_AT("site", cuMemAlloc(&block, 4096));
}

int main(int argc, char** /*argv*/) {
  if (argc == 1) {
    CUcontext context = nullptr;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    Leak();
  }
  heap_is_locked = true;
}

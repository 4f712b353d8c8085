// A library that uses CUDA before the shim's constructor has run, and after main has returned.
#include "tests/programs/harness.h"

namespace {

class Global {
 public:
  Global() {
    CUcontext context = nullptr;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&freed_late_, 1000));
    CUdeviceptr leaked = 0;
    CHECK_AT("early", cuMemAlloc(&leaked, 2000));
    if (std::getenv("EXIT_EARLY") != nullptr) std::exit(0);
  }
  // The real driver has shut down by now, and says so.
  ~Global() { cuMemFree(freed_late_); }

 private:
  CUdeviceptr freed_late_ = 0;
} global;

}  // namespace

// Plays NCCL as it starts: one call that makes and clears hundreds of buffers, one by one.
#include "tests/programs/harness.h"

extern "C" __attribute__((visibility("default"))) void ncclCommInitAll(CUdeviceptr* buffers) {
  harness::Paced(192, [&](int step) {
    CHECK(cuMemAlloc(&buffers[step], 2 * harness::kMiB));
    CHECK(cuMemsetD8(buffers[step], 0, 2 * harness::kMiB));
  });
}

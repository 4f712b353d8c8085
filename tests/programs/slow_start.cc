// Plays NCCL as it starts: one call that makes a few tables, and then makes and clears many
// buffers, one by one.
#include "tests/programs/harness.h"

extern "C" __attribute__((visibility("default"))) void ncclCommInitAll(CUdeviceptr* buffers,
                                                                       int count) {
  CHECK(cuMemAlloc(&buffers[0], 1024));
  CHECK(cuMemAlloc(&buffers[1], 2048));
  CHECK(cuMemAlloc(&buffers[2], 4096));
  harness::Paced(count - 3, [&](int step) {
    CHECK(cuMemAlloc(&buffers[3 + step], 2 * harness::kMiB));
    CHECK(cuMemsetD8(buffers[3 + step], 0, 2 * harness::kMiB));
  });
}

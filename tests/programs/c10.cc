// Plays PyTorch's libc10.so: takes the allocator's notices, and counts them.
#include "tests/programs/c10.h"

static int notices = 0;

void c10::reportMemoryUsageToProfiler(void* /*block*/, std::int64_t /*size*/,
                                      std::size_t /*allocated*/, std::size_t /*reserved*/,
                                      Device device) {
  notices += device.type == 1 ? 1 : 0;
}

extern "C" __attribute__((visibility("default"))) int TorchNotices() { return notices; }

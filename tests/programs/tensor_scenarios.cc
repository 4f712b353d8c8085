// Tensors in the segments of a stand-in for PyTorch, and Python inside another program.
#include <vector>

#include "tests/programs/scenario.h"
#include "tests/programs/torch.h"

#define TENSOR_AT(name, call) (harness::Line(name, __LINE__), (call))

SCENARIO(TensorsAndCache) {
  StartCuda();
  const Torch torch;
  const std::int64_t scope = cumemshim_begin_scope("tensors");
  TENSOR_AT("weights", torch.allocate_in(kMiB, 20 * kMiB));
  Checkpoint("first");
  torch.free(TENSOR_AT("spike", torch.allocate(300 * kMiB)));
  // Committed peaks here, when the tensor has gone.
  LoadSpin();
  TENSOR_AT("small", torch.allocate_in(4 * kKiB, 300 * kMiB));
  torch.free(torch.allocate(40 * kMiB));
  CUdeviceptr own = 0;
  CHECK(cuMemAlloc(&own, 2 * kMiB));
  Checkpoint("cached");
  torch.empty_cache();
  Checkpoint("emptied");
  CHECK(cuMemFree(own));
  CHECK(cumemshim_end_scope(scope, nullptr, 0));
  CHECK_FAILS(cumemshim_end_scope(scope, nullptr, 0), -1);
  CHECK(cuDevicePrimaryCtxRelease(0));
}

// For a budget of 2 GiB.
SCENARIO(SmallTensorPinsASegment) {
  StartCuda();
  const Torch torch;
  torch.free(torch.allocate(kGiB));
  TENSOR_AT("small", torch.allocate_in(2 * kMiB, kGiB));
  CHECK(torch.allocate(kGiB) != 0);
}

// For a budget of 2 GiB.
SCENARIO(PrivatePoolsPinningAndPieces) {
  const Torch torch;
  StartCuda();
  torch.free(torch.allocate(60 * kMiB));
  torch.use_pool(true);
  torch.free(torch.allocate(500 * kMiB));
  torch.use_pool(false);
  torch.allocate_pinned(33 * kMiB);
  Checkpoint("idle");
  torch.empty_cache();
  Checkpoint("emptied");
  torch.fail_to_expand(3 * kGiB);
}

// In the twin only the cache grows.
SCENARIO(TensorsPileUp) {
  StartCuda();
  const Torch torch;
  harness::Paced(100, [&](int step) {
    const CUdeviceptr tensor = TENSOR_AT("site", torch.allocate(2 * kMiB + step * 512));
    if (harness::Fixed()) torch.free(tensor);
  });
}

SCENARIO(EmbedPythonLate) {
  StartCuda();
  void* const python = dlopen(std::getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
  const auto run = reinterpret_cast<int (*)(const char*)>(dlsym(python, "PyRun_SimpleString"));
  reinterpret_cast<void (*)()>(dlsym(python, "Py_Initialize"))();
  CHECK_AT("host", run(R"(from ctypes import *
def load():
    CDLL("libcuda.so.1").cuMemAlloc_v2(byref(c_uint64()), 1000)
load())"));
  reinterpret_cast<void (*)()>(dlsym(python, "Py_Finalize"))();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 500));
}

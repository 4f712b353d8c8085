// Is built with AddressSanitizer. With an argument, it has a fault for that to find.
#include <vector>

#include "tests/programs/harness.h"

int main(int argc, char** /*argv*/) {
  CUcontext context = nullptr;
  CUdeviceptr block = 0;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK_AT("site", cuMemAlloc(&block, 4096));
  harness::Checkpoint("end");
  const std::vector<int> one(1);
  return one[argc - 1];
}

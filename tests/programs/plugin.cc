// A plugin that is linked against the driver, in a host that is not.
#include "tests/programs/harness.h"

extern "C" [[gnu::visibility("default")]] void RunPlugin() {
  // Both answers depend on who dlsym thinks is asking.
  harness::Fact("finds_itself", dlsym(RTLD_DEFAULT, "RunPlugin") != nullptr);
  harness::Fact("next_is_not_itself", dlsym(RTLD_NEXT, "RunPlugin") == nullptr);
  const auto allocate =
      reinterpret_cast<decltype(&cuMemAlloc)>(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  CUcontext context = nullptr;
  CUdeviceptr block = 0;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK_AT("site", allocate(&block, 4096));
}

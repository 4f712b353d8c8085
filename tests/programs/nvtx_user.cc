// Marks ranges with NVIDIA's own NVTX headers. Built as a module, it plays a profiler instead.
#include <nvtx3/nvToolsExt.h>

#include "tests/programs/harness.h"

#ifdef AS_PROFILER

namespace {

int PrintPush(const char* text) { return std::printf("pushed %s\n", text); }
int PrintPop() { return std::puts("popped"); }

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get) {
  NvtxFunctionTable table = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(get(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &count);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(PrintPush);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(PrintPop);
  return 1;
}

#else

int main() {
  CUcontext context = nullptr;
  CUdeviceptr kept = 0;
  CUdeviceptr scratch = 0;
  nvtxRangePushA("step");
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuMemAlloc(&kept, 4 * harness::kMiB));
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = sizeof(attributes)};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = nvtxDomainRegisterStringA(domain, "solve");
  // This range of another domain overlaps the first without lying inside it.
  nvtxDomainRangePushEx(domain, &attributes);
  nvtxRangePushW(L"wide");
  nvtxRangePop();
  nvtxRangePop();
  CHECK(cuMemAlloc(&scratch, 10 * harness::kMiB));
  CHECK(cuMemFree(scratch));
  nvtxDomainRangePop(domain);
  nvtxRangePop();
  CHECK(cuMemFree(kept));
}

#endif

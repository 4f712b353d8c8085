#include "tests/programs/scenario.h"

std::map<std::string, void (*)()>& Scenarios() {
  static std::map<std::string, void (*)()> scenarios;
  return scenarios;
}

CUcontext StartCuda(int device) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  return context;
}

CUstream NewStream() {
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUmemoryPool NewPool(int device) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = OnDevice(device).location;
  CUmemoryPool pool = nullptr;
  CHECK(cuMemPoolCreate(&pool, &properties));
  return pool;
}

void KeepIdleMemory(CUmemoryPool pool) {
  cuuint64_t all = ~0ULL;
  CHECK_AT("threshold", cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
}

CUmemAllocationProp OnDevice(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  return properties;
}

CUmodule LoadKernel(std::size_t frame, CUfunction* kernel) {
  // The index comes from outside, so the frame cannot be optimised away.
  const std::string ptx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry big_frame(.param .u64 index) {
  .local .align 8 .b8 frame[)" +
                          std::to_string(frame) + R"(];
  .reg .u64 %at, %base, %value;
  .reg .pred %skip;
  ld.param.u64 %at, [index];
  mov.u64 %base, frame;
  add.u64 %at, %at, %base;
  st.local.u64 [%at], 0;
  ld.local.u64 %value, [%base];
  setp.eq.u64 %skip, %value, 0;
  @!%skip trap;
  ret;
})";
  CUmodule module = nullptr;
  CHECK(cuModuleLoadData(&module, ptx.c_str()));
  CHECK(cuModuleGetFunction(kernel, module, "big_frame"));
  return module;
}

CUresult Launch(CUfunction kernel, CUstream stream) {
  unsigned long long index = 0;
  void* arguments[] = {&index};
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

int main(int argc, char** argv) {
  if (argc < 2 || !Scenarios().contains(argv[1])) {
    for (const auto& [name, run] : Scenarios()) std::puts(name.c_str());
    return 64;
  }
  Scenarios()[argv[1]]();
  return argc > 2 ? std::atoi(argv[2]) : 0;
}

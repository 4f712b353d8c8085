// Modules of one PTX kernel, of which only the name and the stack frame are read.
#include <utility>

#include "tests/sim/driver.h"

struct CUfunc_st {
  std::string name;
  sim::U64 frame = 0;
};

struct CUmod_st {
  CUfunc_st kernel;
  sim::MemoryPtr code;
};

void sim::WaitForKernels(CUcontext context) {
  std::this_thread::sleep_until(context->busy_until);
  for (const auto& [function, data] : std::exchange(context->host_functions, {})) function(data);
}

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  SIM_ENTER_CONTEXT();
  const std::string ptx = static_cast<const char*>(image);
  const std::size_t frame = ptx.find("frame[");
  *out = new CUmod_st{.code = sim::AllocateVideo(context->gpu, sim::kBlock)};
  context->broken = (*out)->code == nullptr;
  if (frame != std::string::npos) (*out)->kernel.frame = std::stoull(ptx.substr(frame + 6));
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  SIM_ENTER();
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  SIM_ENTER_CONTEXT();
  constexpr sim::U64 kFrameOfMalloc = 1552;
  module->kernel.name = name;
  *out = &module->kernel;
  return module->kernel.name == "use_heap" && context->stack_size < kFrameOfMalloc
             ? sim::ResizeLocalMemory(context, kFrameOfMalloc)
             : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream /*stream*/, void** arguments, void** extra) {
  SIM_ENTER_CONTEXT();
  // Enough to notice arguments that were lost on the way here.
  if (grid_x * grid_y * grid_z * block_x * block_y * block_z == 0 || shared > 65536 ||
      arguments == nullptr || extra != nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (kernel->name == "spin") {
    context->busy_until = std::max(context->busy_until, std::chrono::steady_clock::now()) +
                          std::chrono::nanoseconds(*static_cast<sim::U64*>(arguments[0]));
  } else if (kernel->name == "use_heap" && context->heap == nullptr) {
    context->heap = sim::AllocateVideo(context->gpu, context->heap_size + sim::kBlock);
    if (context->heap == nullptr) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  }
  return kernel->frame > context->stack_size ? sim::ResizeLocalMemory(context, kernel->frame)
                                             : CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr /*start*/, unsigned char /*value*/, size_t /*count*/) {
  SIM_ENTER_CONTEXT();
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuFuncGetName(const char** name, CUfunction kernel) {
  *name = kernel->name.c_str();
  return CUDA_SUCCESS;
}

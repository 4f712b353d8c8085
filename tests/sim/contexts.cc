// Contexts, and what goes with them.
#include "tests/sim/driver.h"

namespace sim {
namespace {

// Not a vector: static destructors still call us after the thread's own have run.
thread_local std::array<CUcontext, 256> context_stack;
thread_local std::size_t context_depth = 0;

CUresult Start(CUcontext context) {
  if (context->alive) return CUDA_SUCCESS;
  bool& unavailable = TheDriver().gpus[context->gpu].unavailable;
  if (unavailable) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  for (const U64 size : {U64{4325376}, 70 * kMiB, 28 * kMiB}) {
    context->own_memory.push_back(AllocateVideo(context->gpu, size));
  }
  context->alive = ResizeLocalMemory(context, 1024) == CUDA_SUCCESS;
  unavailable = !context->alive;
  return context->alive ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void End(CUcontext context) {
  Driver& driver = TheDriver();
  std::erase_if(driver.allocations, [&](auto& entry) { return entry.second.context == context; });
  std::erase_if(driver.arrays, [&](auto& entry) { return entry.second->context == context; });
  *context = {.gpu = context->gpu};
}

}  // namespace

CUcontext Current() {
  CUcontext context = context_depth == 0 ? nullptr : context_stack[context_depth - 1];
  if (context != nullptr && context->parent != nullptr) context = context->parent;
  return context != nullptr && context->alive ? context : nullptr;
}

// The old block goes before the new one is asked for.
CUresult ResizeLocalMemory(CUcontext context, U64 stack_size) {
  constexpr U64 kOverhead = 576;
  context->local_memory.reset();
  context->local_memory =
      AllocateVideo(context->gpu, (RoundUp(stack_size, 16) + kOverhead) * Multiprocessors() *
                                      ThreadsPerMultiprocessor());
  if (context->local_memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  context->stack_size = stack_size;
  return CUDA_SUCCESS;
}

}  // namespace sim

using sim::context_depth;
using sim::context_stack;

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice gpu) {
  SIM_ENTER();
  if (!sim::HasGpu(gpu)) return CUDA_ERROR_INVALID_DEVICE;
  ++driver.gpus[gpu].primary_retains;
  *out = &driver.gpus[gpu].primary;
  return sim::Start(*out);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  SIM_ENTER();
  if (--driver.gpus[gpu].primary_retains == 0) sim::End(&driver.gpus[gpu].primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice gpu) {
  SIM_ENTER();
  sim::End(&driver.gpus[gpu].primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  SIM_ENTER();
  *flags = 0;
  *active = driver.gpus[gpu].primary.alive ? 1 : 0;
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxCreate_v2(CUcontext* out, unsigned /*flags*/, CUdevice gpu) {
  SIM_ENTER();
  *out = new CUctx_st{.gpu = gpu};
  cuCtxPushCurrent(*out);
  return sim::Start(*out);
}

CUresult cuCtxDestroy(CUcontext context) {
  SIM_ENTER();
  if (sim::Current() == context) --context_depth;
  sim::End(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext* out, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  ++(*out = context)->attached;
  return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context) {
  return context->attached-- == 0 ? cuCtxDestroy(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.at(context_depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* out) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *out = context_stack[--context_depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (context_depth != 0) --context_depth;
  return cuCtxPushCurrent(context);
}

CUresult cuCtxGetCurrent(CUcontext* out) {
  *out = context_depth == 0 ? nullptr : context_stack[context_depth - 1];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* gpu) {
  SIM_ENTER_CONTEXT();
  *gpu = context->gpu;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned* flags) {
  SIM_ENTER_CONTEXT();
  *flags = CU_CTX_SCHED_AUTO;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  SIM_ENTER_CONTEXT();
  // In whatever mode.
  for (CUstream stream : driver.capturing) stream->capture_broken = true;
  if (!driver.capturing.empty()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  sim::WaitForKernels(context);
  sim::ReleaseIdlePools(/*ignore_thresholds=*/false);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  SIM_ENTER_CONTEXT();
  if (limit == CU_LIMIT_MALLOC_HEAP_SIZE) context->heap_size = value;
  return limit == CU_LIMIT_STACK_SIZE ? sim::ResizeLocalMemory(context, value) : CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t* value, CUlimit /*limit*/) {
  SIM_ENTER_CONTEXT();
  *value = context->stack_size;
  return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12040
CUresult cuDeviceGetDevResource(CUdevice /*gpu*/, CUdevResource* /*out*/,
                                CUdevResourceType /*type*/) {
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* /*out*/, CUdevResource* /*resources*/,
                                   unsigned /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* out, CUdevResourceDesc /*resources*/, CUdevice gpu,
                          unsigned /*flags*/) {
  auto* const green = new CUctx_st{.gpu = gpu};
  *out = reinterpret_cast<CUgreenCtx>(green);
  return cuDevicePrimaryCtxRetain(&green->parent, gpu);
}

CUresult cuCtxFromGreenCtx(CUcontext* out, CUgreenCtx green) {
  *out = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  return cuDevicePrimaryCtxRelease(reinterpret_cast<CUcontext>(green)->gpu);
}
#endif

// Synchronous allocation, arrays, and the frees of every family.
#include "tests/sim/driver.h"

namespace sim {
namespace {

using Family = Allocation::Family;

// The driver fails a larger request without asking the kernel.
constexpr U64 kAddressSpace = U64{1} << 46;

// Requests up to 1 MiB go wherever there is room, the tail of a larger block included.
U64 Carve(CUcontext context, U64 size, std::shared_ptr<Slab>& slab) {
  for (std::size_t i = context->slabs.size(); size <= kMiB && i-- > 0;) {
    slab = context->slabs[i].lock();
    if (const U64 address = slab != nullptr ? slab->extents.Take(size) : 0) return address;
  }
  std::erase_if(context->slabs, [](const std::weak_ptr<Slab>& old) { return old.expired(); });
  MemoryPtr memory =
      AllocateVideo(context->gpu, HasNvmap() ? RoundUp(size, kBlock) : std::max(size, kBlock));
  if (memory == nullptr) return 0;
  const U64 base = ReserveAddresses(size);
  slab = std::make_shared<Slab>(Slab{memory, {base, base + RoundUp(size, kBlock)}});
  context->slabs.push_back(slab);
  return slab->extents.Take(size);
}

CUresult FreeHost(void* pointer, Family family) {
  SIM_ENTER();
  if (BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const auto found = driver.allocations.find(reinterpret_cast<U64>(pointer));
  if (found == driver.allocations.end() || found->second.family != family) {
    return family == Family::kRegistered ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
                                         : CUDA_ERROR_INVALID_VALUE;
  }
  if (family == Family::kPinned) WaitForKernels(found->second.context);
  driver.allocations.erase(found);
  return CUDA_SUCCESS;
}

CUresult CreateArray(CUarray* out, U64 size) {
  SIM_ENTER_CONTEXT();
  MemoryPtr memory = AllocateVideo(context->gpu, size);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = new CUarray_st{context, memory};
  driver.arrays[*out].reset(*out);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult FreeAllocation(U64 address) {
  Driver& driver = TheDriver();
  if (address == 0) return CUDA_SUCCESS;
  const auto found = driver.allocations.find(address);
  if (found == driver.allocations.end() || found->second.family > Family::kGraph) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Allocation& allocation = found->second;
  if (allocation.slab != nullptr) allocation.slab->extents.Give(address);
  if (allocation.family == Family::kGraph) {
    driver.gpus[allocation.gpu].graph_memory.Uncover(address, allocation.size);
  }
  if (CUmemoryPool pool = allocation.pool) {
    pool->extents.Give(address);
    if (!pool->on_host) pool->physical.Uncover(address, allocation.size);
    if (pool->destroyed) pool->physical.Trim(0);
  }
  driver.allocations.erase(found);
  return CUDA_SUCCESS;
}

}  // namespace sim

using sim::Family;

CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
  SIM_ENTER_CONTEXT();
  if (out == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  std::shared_ptr<sim::Slab> slab;
  const sim::U64 address = size < sim::kAddressSpace ? sim::Carve(context, size, slab) : 0;
  if (address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  driver.allocations[*out = address] = {Family::kPlain, size, context, slab};
  if (driver.observer != nullptr) driver.observer(address, size);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch(CUdeviceptr* out, size_t* pitch, size_t width, size_t height,
                         unsigned /*element*/) {
  *pitch = sim::RoundUp(width, 512);
  return cuMemAlloc(out, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t size, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  const sim::MemoryPtr memory = sim::HasNvmap() ? sim::AllocateVideo(context->gpu, size) : nullptr;
  if (sim::HasNvmap() && memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  driver.allocations[*out = sim::ReserveAddresses(size)] = {
      .family = Family::kManaged, .size = size, .context = context, .memory = memory};
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  SIM_ENTER();
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const auto block = driver.allocations.find(address);
  if (block != driver.allocations.end() && block->second.family == Family::kPlain)
    sim::WaitForKernels(block->second.context);
  return sim::FreeAllocation(address);
}

CUresult cuMemHostAlloc(void** out, size_t size, unsigned flags) {
  SIM_ENTER_CONTEXT();
  if (flags > 7) return CUDA_ERROR_INVALID_VALUE;
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (size >= sim::kAddressSpace) return CUDA_ERROR_OUT_OF_MEMORY;
  const sim::U32 handle = driver.kernel.AllocateSystem(context->gpu, size);
  if (handle == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  const sim::U64 address = sim::ReserveAddresses(size);
  driver.allocations[address] = {.family = Family::kPinned,
                                 .size = size,
                                 .context = context,
                                 .memory = std::make_shared<sim::Memory>(handle),
                                 .flags = flags};
  *out = reinterpret_cast<void*>(address);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void** out, size_t size) { return cuMemHostAlloc(out, size, 0); }

CUresult cuMemFreeHost(void* pointer) { return sim::FreeHost(pointer, Family::kPinned); }

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  driver.allocations[reinterpret_cast<sim::U64>(pointer)] = {Family::kRegistered, size, context};
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* pointer) { return sim::FreeHost(pointer, Family::kRegistered); }

// Every format is taken to be 32 bits a channel.
CUresult cuArrayCreate(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape) {
  return sim::CreateArray(out, sim::RoundUp(shape->Width * 4 * shape->NumChannels, 64) *
                                   sim::RoundUp(shape->Height, 128));
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned /*levels*/) {
  return sim::CreateArray(reinterpret_cast<CUarray*>(out),
                          shape->Width * shape->Height * 4 * shape->NumChannels * 4 / 3 + 1);
}

CUresult cuArrayDestroy(CUarray array) {
  SIM_ENTER();
  return driver.arrays.erase(array) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  return cuArrayDestroy(reinterpret_cast<CUarray>(array));
}

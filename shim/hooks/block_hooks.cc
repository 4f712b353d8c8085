// Synchronous device, managed and pinned blocks, and the frees of every family.
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"

namespace cumemshim {

CUresult Allocate(const Call& call, Kind kind, CUdeviceptr* out, size_t size) {
  return AllocateInContext(call, kind, size, [&] { return Allocation{Address{*out}, size}; });
}

CUresult AllocatePitched(const Call& call, CUdeviceptr* out, size_t* pitch, size_t width,
                         size_t height) {
  return AllocateInContext(call, Kind::kDevice, SaturatingMul(width, height), [&] {
    return Allocation{Address{*out}, *pitch * height};
  });
}

CUresult AllocateHost(const Call& call, void** out, size_t size) {
  return AllocateInContext(call, Kind::kPinned, size, [&] {
    return Allocation{AddressOf(*out), size};
  });
}

CUresult RegisterHost(const Call& call, void* pointer, size_t size) {
  return AllocateInContext(call, Kind::kRegistered, size, [&] {
    return Allocation{AddressOf(pointer), size};
  });
}

CUresult Free(const Call& call, Address address) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    Shim& shim = interception.shim();
    const std::optional<Block> block =
        shim.pool().Free(address, [&] { return ForwardFree(interception); });
    if (interception.result() == CUDA_ERROR_INVALID_VALUE) {
      interception.Alert({.type = EventType::kBadFree, .device = block ? block->device : 0});
    } else if (block && interception.result() == CUDA_SUCCESS) {
      shim.fallback().Refresh(block->device);
    }
  });
}

}  // namespace cumemshim

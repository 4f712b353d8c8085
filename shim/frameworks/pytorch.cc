// PyTorch's caching allocator tells its profiler of every tensor, whether or not the profiler is
// on, and this file stands in front of that function. The cudaMallocAsync backend does not call it,
// but there each tensor is a CUDA call.
#include "shim/frameworks/pytorch.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "pool/base/units.h"
#include "shim/core/shim.h"
#include "shim/driver/queries.h"
#include "shim/frameworks/pytorch_allocator.h"
#include "shim/frameworks/pytorch_modules.h"
#include "shim/intercept/spill.h"
#include "shim/os/export.h"
#include "shim/os/guard.h"
#include "shim/os/heap.h"
#include "shim/os/host_process.h"
#include "shim/os/loader.h"
#include "shim/reporting/retry_tracker.h"

namespace cumemshim {
namespace {

// This is c10::reportMemoryUsageToProfiler, whose symbol is the same from PyTorch 2.1 to 2.16.
#define PROFILER_HOOK_SYMBOL "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

constexpr std::int8_t kCudaDevice = 1;
constinit std::atomic<void*> real_profiler_hook = nullptr;

// Returns PyTorch's own function. Python loads PyTorch outside the global scope, so the caller's
// own dependencies are searched too.
void* FindProfilerHook(const void* caller) {
  const ErrnoKeeper keep_errno;
  if (void* const next = FindQuietly(RTLD_NEXT, PROFILER_HOOK_SYMBOL)) return next;
  Dl_info module{};
  for (const char* name : {"libc10.so", dladdr(caller, &module) != 0 ? module.dli_fname : ""}) {
    // The library is never closed, so that the function stays valid.
    void* const library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    void* const found = library != nullptr ? FindQuietly(library, PROFILER_HOOK_SYMBOL) : nullptr;
    if (found != nullptr && !IsOurs(found)) return found;
  }
  dlerror();
  return nullptr;
}

class PytorchAllocator final : public SubAllocator {
 public:
  const SubAllocatorInfo& info() const override { return InfoOf(Framework::kPytorch); }

  // A segment comes from cudaMalloc or, if it is an expandable one, from cuMemCreate.
  bool TakesSegments(Kind kind, std::span<const std::string_view> modules) const override {
    return (kind == Kind::kDevice || kind == Kind::kVirtual) &&
           std::any_of(modules.begin(), modules.end(), [](std::string_view module) {
             return module.find("libc10_cuda.so") != std::string_view::npos;
           });
  }

  void Empty() const override { EmptyPytorchCache(); }
  bool TakesPrivateSegment() const override { return AllocatesForPrivatePool(); }
};

constinit const PytorchAllocator pytorch_allocator;

// Keeps the sites that make tensors in backward passes, and notes what each still holds when a pass
// has ended. Those tensors are the gradients. Any thread may call it.
class BackwardSites {
 public:
  void MadeTensor(Ledger& ledger, SiteId site) {
    if (!is_running_.load(std::memory_order_relaxed)) is_running_ = true;
    if (ledger.region().sites[Index(site)].hint != TensorHint::kNone) return;
    ledger.SetHint(site, TensorHint::kBackward);
    const ScopedLock lock(mutex_);
    sites_.push_back(site);
  }

  // The thread that called backward() waits for the pass, so its next tensor or free comes after
  // it.
  void CallerWentOn(Ledger& ledger) {
    if (!is_running_.load(std::memory_order_relaxed) || !is_running_.exchange(false)) return;
    const ScopedLock lock(mutex_);
    for (const SiteId site : sites_) ledger.NoteBackwardEnded(site);
  }

 private:
  std::atomic<bool> is_running_ = false;
  Mutex mutex_;
  std::vector<SiteId> sites_ ABSL_GUARDED_BY(mutex_);
};

BackwardSites& TheBackwardSites() {
  static auto* const sites = new BackwardSites;
  return *sites;
}

// The size is negative for a free.
[[gnu::flatten]] void RecordTensor(Shim& shim, Address address, std::int64_t size,
                                   std::int8_t device) {
  SubAllocators& allocators = shim.pool.sub_allocators();
  // A call to backward() that is given its gradients makes no tensor, and so is not seen.
  if ((IsMainThread() || HasJustCalledBackward()) && !IsAutogradThread())
    TheBackwardSites().CallerWentOn(shim.ledger());
  if (size < 0) return allocators.Freed(pytorch_allocator, device, address);
  spill_memory.bounced = 0;
  // No single piece of an expandable segment shows that a failed request has been met.
  if (retry_tracker.IsWaiting() && cache_request.has_failed)
    retry_tracker.Allocated(Kind::kDevice, device, size, shim.ledger().events());
  if (size == 0 || !allocators.HasSegments(pytorch_allocator, device) || HeapRanOut()) return;
  const SiteId site = shim.stacks.Capture(
      {.call = kTensorCall, .kind = Kind::kTensor, .device = device}, shim.settings().stack_depth);
  if (site != SiteId::kUnknown && IsAutogradThread())
    TheBackwardSites().MadeTensor(shim.ledger(), site);
  Block tensor{
      .size = static_cast<Bytes>(size), .site = site, .kind = Kind::kTensor, .device = device};
  if (shim.settings().frameworks) tensor.set_layer(LayerOfTensor(shim, address, site, device));
  allocators.Allocated(pytorch_allocator, address, tensor);
}

}  // namespace

const SubAllocator& Pytorch() { return pytorch_allocator; }

struct TorchDevice {
  std::int8_t type;
  std::int8_t index;
};

CUMEMSHIM_EXPORT void ReportMemoryUsage(void* block, std::int64_t size, std::size_t allocated,
                                        std::size_t reserved,
                                        TorchDevice device) __asm__(PROFILER_HOOK_SYMBOL);

void ReportMemoryUsage(void* block, std::int64_t size, std::size_t allocated, std::size_t reserved,
                       TorchDevice device) {
  Shim* const shim = CudaShim();
  if (shim != nullptr && device.type == kCudaDevice && shim->ledger().HasDevice(device.index) &&
      !InBookkeeping())
    Guard([&] { RecordTensor(*shim, AddressOf(block), size, device.index); });
  // The call is passed on, or torch.profiler would lose its memory events.
  if (real_profiler_hook == nullptr)
    real_profiler_hook = FindProfilerHook(__builtin_return_address(0));
  if (void* const real = real_profiler_hook)
    reinterpret_cast<decltype(&ReportMemoryUsage)>(real)(block, size, allocated, reserved, device);
}

}  // namespace cumemshim

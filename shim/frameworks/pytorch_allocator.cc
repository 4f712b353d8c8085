// The allocators' functions are virtual, are not exported, and move in their vtables from one
// version to the next. But the pluggable allocator has the same base classes, and exports both its
// vtable and its functions, so the positions can be read from those.
#include "shim/frameworks/pytorch_allocator.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "shim/intercept/hooked_call.h"
#include "shim/os/guard.h"
#include "shim/os/loader.h"
#include "shim/os/log.h"
#include "shim/os/read_only.h"

namespace cumemshim {
namespace {

#define PLUGGABLE_ALLOCATOR "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"

struct TorchAllocator {
  void** vtable;
};

// The libraries are never closed, so that their symbols stay valid.
void* FindInPytorch(const char* symbol) {
  for (const char* name : {"libc10_cuda.so", "libtorch_cuda.so", "libtorch_python.so"}) {
    void* const library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (void* const found = library != nullptr ? FindQuietly(library, symbol) : nullptr)
      return found;
  }
  return nullptr;
}

TorchAllocator* DeviceAllocator() {
  void* const variable = FindInPytorch("_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  return variable != nullptr ? *static_cast<TorchAllocator**>(variable) : nullptr;
}

// PyTorch has this function from 2.8 on.
TorchAllocator* PinnedAllocator() {
  constexpr std::int8_t kCuda = 1;
  const auto get = reinterpret_cast<TorchAllocator* (*)(std::int8_t)>(
      FindInPytorch("_ZN2at16getHostAllocatorEN3c1010DeviceTypeE"));
  return get != nullptr ? get(kCuda) : nullptr;
}

// Returns an allocator's entry for a function, or null. `method` is the start of its mangled name.
void** EntryOf(TorchAllocator* allocator, std::string_view method) {
  // A vtable starts with an offset and a pointer to its type.
  constexpr std::size_t kHeaderWords = 2;
  void* const vtable = FindInPytorch("_ZTVN" PLUGGABLE_ALLOCATOR "E");
  Dl_info info{};
  void* symbol = nullptr;
  if (allocator == nullptr || vtable == nullptr ||
      dladdr1(vtable, &info, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr)
    return nullptr;
  const std::size_t words = static_cast<const ElfW(Sym)*>(symbol)->st_size / sizeof(void*);
  const auto slots =
      std::span(static_cast<void**>(vtable), words).subspan(std::min(words, kHeaderWords));
  const std::string prefix = "_ZN" PLUGGABLE_ALLOCATOR + std::string(method);
  const auto slot = std::find_if(slots.begin(), slots.end(), [&](void* function) {
    return dladdr(function, &info) != 0 && info.dli_saddr == function &&
           std::string_view(info.dli_sname).starts_with(prefix);
  });
  // The linker may have folded two functions that do the same into one.
  if (slot == slots.end() || std::count(slots.begin(), slots.end(), *slot) != 1) return nullptr;
  return allocator->vtable + (slot - slots.begin());
}

// This stands for c10::DataPtr. It is only ever passed on, in memory that the caller provides.
struct TorchDataPtr {
  TorchDataPtr(const TorchDataPtr&) = delete;
  TorchDataPtr& operator=(const TorchDataPtr&) = delete;
  ~TorchDataPtr() {}  // NOLINT(modernize-use-equals-default): it must not be trivial.
};
using TorchAllocate = TorchDataPtr(void* self, std::size_t size);
// Both of these take a GPU and a pool's id of two words. The first also takes a filter.
using TorchPoolCall = void(void* self, std::uintptr_t, std::uintptr_t, std::uintptr_t, void*);

constinit TorchAllocate* allocate_on_device = nullptr;
constinit TorchAllocate* allocate_pinned = nullptr;
constinit TorchPoolCall* begin_private_pool = nullptr;
constinit TorchPoolCall* end_private_pool = nullptr;
constinit thread_local int private_pools [[gnu::tls_model("initial-exec")]] = 0;

template <TorchAllocate** kOriginal>
TorchDataPtr NoteTorchRequest(void* self, std::size_t size) {
  cache_request = {.size = size};
  const absl::Cleanup forget = [] { cache_request = {}; };
  return (*kOriginal)(self, size);
}

void BeginPrivatePool(void* self, std::uintptr_t gpu, std::uintptr_t id, std::uintptr_t more_id,
                      void* filter) {
  begin_private_pool(self, gpu, id, more_id, filter);
  ++private_pools;
}

void EndPrivatePool(void* self, std::uintptr_t gpu, std::uintptr_t id, std::uintptr_t more_id,
                    void* unused) {
  private_pools = std::max(private_pools - 1, 0);
  end_private_pool(self, gpu, id, more_id, unused);
}

template <typename Function>
bool HookTorch(TorchAllocator* allocator, std::string_view method, Function*& original,
               Function* replacement) {
  void** const entry = EntryOf(allocator, method);
  return entry != nullptr && ReplaceEntry(entry, original, replacement);
}

}  // namespace

void EmptyPytorchCache() {
  // Newer versions take the id of a pool, in two words. Zeroes stand for all of the cache.
  using Function = void(void* self, std::uint64_t, std::uint64_t);
  TorchAllocator* const allocator = DeviceAllocator();
  static constinit std::atomic<Function*> function = nullptr;
  static constinit std::atomic<TorchAllocator*> found_for = nullptr;
  if (allocator != nullptr && found_for != allocator) {
    Guard([&] {
      void** const entry = EntryOf(allocator, "10emptyCacheE");
      function = entry != nullptr ? reinterpret_cast<Function*>(*entry) : nullptr;
      found_for = allocator;
    });
  }
  if (Function* const empty = function) return empty(allocator, 0, 0);
  static constinit std::atomic<bool> has_said = false;
  if (has_said.exchange(true)) return;
  Guard([] {
    Log(LogLevel::kWarn,
        {"this version of PyTorch is not recognised, so its cache cannot be emptied"});
  });
}

void HookPytorchOnce() {
  static constinit std::atomic<bool> has_tried = false;
  if (has_tried || !HasModule("libc10_cuda.so") || has_tried.exchange(true)) return;
  TorchAllocator* const allocator = DeviceAllocator();
  HookTorch(allocator, "8allocateEm", allocate_on_device, NoteTorchRequest<&allocate_on_device>);
  HookTorch(PinnedAllocator(), "8allocateEm", allocate_pinned, NoteTorchRequest<&allocate_pinned>);
  if (HookTorch(allocator, "17endAllocateToPoolE", end_private_pool, EndPrivatePool))
    HookTorch(allocator, "19beginAllocateToPoolE", begin_private_pool, BeginPrivatePool);
  dlerror();
}

// A backward pass that is being captured runs on other threads than the one that began the capture.
bool AllocatesForPrivatePool() {
  return private_pools != 0 || (open_captures != 0 && IsAutogradThread());
}

}  // namespace cumemshim

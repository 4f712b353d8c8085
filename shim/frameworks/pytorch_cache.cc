// No function that PyTorch exports empties its cache in every version, and the virtual function
// that does so moves in its vtable. But the pluggable allocator has the same base class, and
// exports both its vtable and its functions, so the position can be read from those.
#include "shim/frameworks/pytorch_cache.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "shim/os/guard.h"
#include "shim/os/loader.h"
#include "shim/os/log.h"

namespace cumemshim {
namespace {

#define PLUGGABLE_ALLOCATOR "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"

// The libraries are never closed, so that their symbols stay valid.
void* FindInPytorch(const char* symbol) {
  for (const char* name : {"libc10_cuda.so", "libtorch_cuda.so", "libtorch_python.so"}) {
    void* const library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (void* const found = library != nullptr ? FindQuietly(library, symbol) : nullptr)
      return found;
  }
  return nullptr;
}

std::optional<std::ptrdiff_t> FindSlotOfEmptyCache() {
  // A vtable starts with an offset and a pointer to its type.
  constexpr std::size_t kHeaderWords = 2;
  void* function = FindInPytorch("_ZN" PLUGGABLE_ALLOCATOR "10emptyCacheESt4pairIyyE");
  if (function == nullptr) function = FindInPytorch("_ZN" PLUGGABLE_ALLOCATOR "10emptyCacheEv");
  void* const vtable = FindInPytorch("_ZTVN" PLUGGABLE_ALLOCATOR "E");
  Dl_info module{};
  void* symbol = nullptr;
  if (function == nullptr || vtable == nullptr ||
      dladdr1(vtable, &module, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr)
    return std::nullopt;
  const std::size_t words = static_cast<const ElfW(Sym)*>(symbol)->st_size / sizeof(void*);
  const auto slots =
      std::span(static_cast<void**>(vtable), words).subspan(std::min(words, kHeaderWords));
  if (std::count(slots.begin(), slots.end(), function) != 1) return std::nullopt;
  return std::find(slots.begin(), slots.end(), function) - slots.begin();
}

}  // namespace

void EmptyPytorchCache() {
  // Newer versions take the id of a pool, in two words. Zeroes stand for all of the cache.
  using Function = void (*)(void* self, std::uint64_t, std::uint64_t);
  struct Allocator {
    const Function* vtable;
  };
  Allocator* const* const current =
      static_cast<Allocator**>(FindInPytorch("_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  const std::optional<std::ptrdiff_t> slot = FindSlotOfEmptyCache();
  if (current != nullptr && *current != nullptr && slot)
    return (*current)->vtable[*slot](*current, 0, 0);
  static constinit std::atomic<bool> has_said = false;
  if (has_said.exchange(true)) return;
  Guard([] {
    Log(LogLevel::kWarn,
        {"this version of PyTorch is not recognised, so its cache cannot be emptied"});
  });
}

}  // namespace cumemshim

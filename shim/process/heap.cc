// The library's private heap. These operators are local to it, so the host's allocator and ours
// never meet, and the host's heap is laid out as it would be without us.
#include <mimalloc.h>

#include <atomic>
#include <new>

#include "shim/process/own_memory.h"

namespace {

constinit std::atomic<std::size_t> in_use = 0;

void* OrThrow(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  in_use.fetch_add(mi_usable_size(memory), std::memory_order_relaxed);
  return memory;
}

void Free(void* memory) {
  in_use.fetch_sub(mi_usable_size(memory), std::memory_order_relaxed);
  mi_free(memory);
}

}  // namespace

cumemshim::Bytes cumemshim::HeapInUse() { return in_use; }

// mimalloc is compiled to call this in place of getenv.
extern "C" char* cumemshim_hidden_getenv(const char* /*name*/) { return nullptr; }

// The static libstdc++ defines the array and nothrow forms in terms of these.
void* operator new(std::size_t size) { return OrThrow(mi_malloc(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return OrThrow(mi_malloc_aligned(size, static_cast<std::size_t>(alignment)));
}
void operator delete(void* memory) noexcept { Free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { Free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { Free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  Free(memory);
}

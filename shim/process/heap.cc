// The library's private heap. These operators are local to it, so the host's allocator and ours
// never meet, and the host's heap is laid out as it would be without us.
#include <mimalloc.h>

#include <new>

namespace {

void* OrThrow(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

// mimalloc is compiled to call this in place of getenv.
extern "C" char* cumemshim_hidden_getenv(const char* /*name*/) { return nullptr; }

// The static libstdc++ defines the array and nothrow forms in terms of these.
void* operator new(std::size_t size) { return OrThrow(mi_malloc(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return OrThrow(mi_malloc_aligned(size, static_cast<std::size_t>(alignment)));
}
void operator delete(void* memory) noexcept { mi_free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { mi_free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { mi_free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  mi_free(memory);
}

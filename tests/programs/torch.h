#pragma once

#include "tests/programs/harness.h"

// The stand-in for PyTorch's allocator, loaded as Python would load it.
struct Torch {
  std::string folder = std::getenv("TORCH_FOLDER");
  void* base = dlopen((folder + "libc10.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* library = dlopen((folder + "libc10_cuda.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  CUdeviceptr (*allocate)(std::size_t) =
      reinterpret_cast<decltype(allocate)>(dlsym(library, "TorchAllocate"));
  CUdeviceptr (*allocate_in)(std::size_t, std::size_t) =
      reinterpret_cast<decltype(allocate_in)>(dlsym(library, "TorchAllocateIn"));
  void (*empty_cache)() = reinterpret_cast<decltype(empty_cache)>(dlsym(library,
                                                                        "TorchEmptyCache"));
  void (*free)(CUdeviceptr) = reinterpret_cast<decltype(free)>(dlsym(library, "TorchFree"));
  CUdeviceptr (*allocate_pinned)(std::size_t) =
      reinterpret_cast<decltype(allocate_pinned)>(dlsym(library, "TorchAllocatePinned"));
  void (*fail_to_expand)(std::size_t) =
      reinterpret_cast<decltype(fail_to_expand)>(dlsym(library, "TorchFailToExpand"));
  void (*use_pool)(bool) = reinterpret_cast<decltype(use_pool)>(dlsym(library, "TorchUsePool"));
  int (*notices)() = reinterpret_cast<decltype(notices)>(dlsym(library, "TorchNotices"));
};

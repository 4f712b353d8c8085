#pragma once

#include "tests/programs/harness.h"

// The stand-in for PyTorch's allocator, loaded as Python would load it.
struct Torch {
  std::string folder = std::getenv("TORCH_FOLDER");
  void* base = dlopen((folder + "libc10.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* library = dlopen((folder + "libc10_cuda.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  CUdeviceptr (*allocate)(std::size_t) =
      reinterpret_cast<decltype(allocate)>(dlsym(library, "TorchAllocate"));
  void (*free)(CUdeviceptr) = reinterpret_cast<decltype(free)>(dlsym(library, "TorchFree"));
  int (*notices)() = reinterpret_cast<decltype(notices)>(dlsym(library, "TorchNotices"));
};

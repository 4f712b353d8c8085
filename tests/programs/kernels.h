// Kernels in PTX, which the real driver compiles and the simulated one recognises by name.
#pragma once

#include <string>

#include "tests/programs/harness.h"

struct Kernel {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
};

// `big_frame` takes this many bytes of stack for each thread. Its argument must be 0.
Kernel LoadBigFrame(std::size_t frame);
// `spin` keeps the GPU busy for as many nanoseconds as its argument says.
Kernel LoadSpin();
// `use_heap` calls malloc on the device.
Kernel LoadUseHeap();

// With one thread.
CUresult Launch(const Kernel& kernel, unsigned long long argument = 0, CUstream stream = nullptr);

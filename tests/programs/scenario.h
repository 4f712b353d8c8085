// `scenarios NAME` runs one small program against the driver API, real or simulated.
#pragma once

#include <map>
#include <string>

#include "tests/programs/harness.h"

using harness::Checkpoint;
using harness::Fact;
using harness::kGiB;
using harness::kKiB;
using harness::kMiB;

std::map<std::string, void (*)()>& Scenarios();

#define SCENARIO(name)                                                                        \
  void name();                                                                                \
  [[maybe_unused]] static const bool registered_##name = (Scenarios()[#name] = (name), true); \
  void name()

// Makes the GPU's primary context current.
CUcontext StartCuda(int device = 0);
// A context of its own, made current. The header's cuCtxCreate differs between toolkits.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUstream NewStream();
CUmemoryPool NewPool(int device = 0);
// Stops the pool from giving idle memory back by itself.
void KeepIdleMemory(CUmemoryPool pool);
CUmemAllocationProp OnDevice(int device);
// A module with one kernel, `big_frame`, that takes `frame` bytes of stack for each thread.
CUmodule LoadKernel(std::size_t frame, CUfunction* kernel);
CUresult Launch(CUfunction kernel, CUstream stream = nullptr);

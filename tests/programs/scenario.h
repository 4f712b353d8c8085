// `scenarios NAME` runs one small program against the driver API, real or simulated.
#pragma once

#include <map>
#include <string>

#include "tests/programs/harness.h"
#include "tests/programs/kernels.h"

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
// Launches a graph whose one node allocates, and destroys the graph.
CUdeviceptr AllocateInGraph(std::size_t size, CUstream stream);

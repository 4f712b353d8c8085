// The state of the simulated libcuda.so.1. Its sizes and habits were measured on an H200 with
// driver 580. Device memory has addresses but no contents, and work is done when it is issued, but
// for the `spin` kernel.
#pragma once

#include <unistd.h>

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/sim/kernel_client.h"

// Whatever cuda.h declares and we define is exported.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

namespace sim {

inline constexpr U64 kBlock = 2 * kMiB;
inline constexpr U64 kChunk = 32 * kMiB;

// A piece of kernel memory, given back when it is destroyed.
class Memory {
 public:
  explicit Memory(U32 handle) : handle_(handle) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

 private:
  U32 handle_;
};
using MemoryPtr = std::shared_ptr<Memory>;

// Null if refused twice; idle pools are trimmed in between.
MemoryPtr AllocateVideo(int gpu, U64 size, U32 attribute = kPlainAttribute);
U64 ReserveAddresses(U64 size);

// First fit in a range of addresses.
class Extents {
 public:
  Extents(U64 begin, U64 end) : begin_(begin), end_(end) {}

  U64 Take(U64 size);  // 0 if there is no room.
  void Give(U64 address);
  bool empty() const { return taken_.empty(); }

 private:
  U64 begin_;
  U64 end_;
  U64 used_ = 0;
  std::map<U64, U64> taken_;  // Start to end.
};

struct Slab {
  MemoryPtr memory;
  Extents extents;
};

// Physical chunks that are mapped under whichever addresses are in use.
struct ChunkSet {
  int gpu = 0;
  std::vector<MemoryPtr> chunks;
  std::map<U64, int> users;  // Of each chunk's worth of addresses.

  bool Cover(U64 address, U64 size);
  void Uncover(U64 address, U64 size);
  void Trim(U64 keep);
};

struct Allocation {
  enum class Family { kPlain, kManaged, kPool, kGraph, kPinned, kRegistered, kImported };
  Family family = Family::kPlain;
  U64 size = 0;
  CUcontext context = nullptr;  // Null if it survives the context.
  std::shared_ptr<Slab> slab;
  CUmemoryPool pool = nullptr;
  MemoryPtr memory;
  int gpu = 0;
  int opens = 1;
  unsigned flags = 0;
  U64 id = ++last_id;

  static inline U64 last_id = 0;
};

}  // namespace sim

struct CUctx_st {
  int gpu = 0;
  CUcontext parent = nullptr;  // Of a green context.
  bool alive = false;
  int attached = 0;
  sim::U64 stack_size = 1024;
  sim::U64 heap_size = 8 * sim::kMiB;
  bool broken = false;
  std::chrono::steady_clock::time_point busy_until;
  std::vector<std::pair<CUhostFn, void*>> host_functions;  // Queued behind that work.
  sim::U64 stream_count = 0;
  sim::U64 executable_count = 0;
  sim::MemoryPtr local_memory;
  sim::MemoryPtr heap;
  std::vector<sim::MemoryPtr> own_memory;
  std::vector<std::weak_ptr<sim::Slab>> slabs;
};

struct CUstream_st {
  CUcontext context = nullptr;
  CUgraph capture = nullptr;
  bool capture_broken = false;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id capture_thread;
};

struct CUmemPoolHandle_st {
  sim::ChunkSet physical;
  sim::Extents extents;
  sim::U64 threshold = 0;
  bool on_host = false;
  bool destroyed = false;
};

struct CUarray_st {
  CUcontext context = nullptr;
  sim::MemoryPtr memory;
};

namespace sim {

struct Gpu {
  CUctx_st primary;
  int primary_retains = 0;
  CUmemoryPool default_pool = nullptr;
  CUmemoryPool current_pool = nullptr;
  ChunkSet graph_memory;
  // What a refusal inside the driver leaves behind.
  std::vector<MemoryPtr> stranded;
  bool unavailable = false;
};

struct Driver {
  std::recursive_mutex mutex;
  pid_t started_in = 0;
  KernelClient kernel;
  std::vector<Gpu> gpus;
  // As on a real GPU, the upper half of an address is no number that a program is likely to have.
  U64 next_address = U64{0x1f3b} << 32;
  std::map<U64, Allocation> allocations;
  std::list<CUmemPoolHandle_st> pools;
  std::map<const void*, std::unique_ptr<CUarray_st>> arrays;
  std::set<CUstream> capturing;
  void (*observer)(U64, U64) = nullptr;
};

Driver& TheDriver();
bool HasGpu(int gpu);
// The context whose memory this thread uses; null if there is none.
CUcontext Current();
// Null for the default streams.
CUstream RealStream(CUstream stream);
// Breaks the captures under way that forbid this thread an unsafe call. Returns whether any did.
bool BreaksCapture();

void ReleaseIdlePools(bool ignore_thresholds);
void WaitForKernels(CUcontext context);
// The allocation that holds this address, or null.
const std::pair<const U64, Allocation>* AllocationAround(U64 address);
struct MappedRange {
  U64 start;
  U64 size;
  bool is_on_gpu;
};
std::optional<MappedRange> MappingAround(U64 address);
CUresult FreeAllocation(U64 address);
CUresult CaptureAllocation(CUstream stream, CUdeviceptr* out, U64 size);
CUresult CaptureFree(CUstream stream, CUdeviceptr address);
CUresult ResizeLocalMemory(CUcontext context, U64 stack_size);

}  // namespace sim

// Begins an entry point. The child of a fork cannot use its parent's driver.
#define SIM_ENTER()                         \
  sim::Driver& driver = sim::TheDriver();   \
  const std::lock_guard lock(driver.mutex); \
  if (driver.started_in != getpid()) return CUDA_ERROR_NOT_INITIALIZED

#define SIM_ENTER_CONTEXT()                  \
  SIM_ENTER();                               \
  CUctx_st* const context = sim::Current();  \
  if (context == nullptr || context->broken) \
  return context == nullptr ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_ILLEGAL_ADDRESS

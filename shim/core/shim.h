#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "pool/base/clock.h"
#include "pool/ledger/ledger.h"
#include "pool/tracking/tracking_pool.h"
#include "shim/audit/cupti_audit.h"
#include "shim/core/configuration.h"
#include "shim/core/leak_checks.h"
#include "shim/core/rejected_frees.h"
#include "shim/driver/answer_caches.h"
#include "shim/driver/captures.h"
#include "shim/driver/context_table.h"
#include "shim/driver/deferred_frees.h"
#include "shim/driver/free_wait.h"
#include "shim/driver/ipc_handle.h"
#include "shim/driver/pollers.h"
#include "shim/driver/queries.h"
#include "shim/kernel/kernel_decoder.h"
#include "shim/os/own_thread.h"
#include "shim/os/system_files.h"
#include "shim/stacks/stack_capture.h"
#include "shim/state/group_file.h"
#include "shim/state/state_file.h"

namespace cumemshim {

// Owns all the parts of one process, and does nothing else. entry/startup.cc makes it at the first
// sign of a GPU. It is never destroyed, since other threads may be in a hook until the very end.
struct Shim {
  explicit Shim(Region& zeroed)
      : region(zeroed), pool(zeroed, MonotonicNanoseconds, CoarseNanoseconds) {}

  Ledger& ledger() { return pool.ledger(); }
  const Settings& settings() const { return configuration.settings; }

  // Start-up fills these in before any CUDA hook can run, and they do not change afterwards.
  Configuration configuration;
  DriverQueries driver;
  std::unique_ptr<SystemFiles> system_files;
  std::string group_problem;  // It is empty unless this process could not join its group.
  bool may_refuse = false;    // A budget or the floor can refuse memory on some GPU.
  bool may_spill = false;     // The user has asked for it, and the GPU has memory of its own.

  // The ledger, and the files that it is kept in and shared through.
  Region& region;
  StateFile state_file{region};
  GroupFile group;
  TrackingPool pool;
  LeakChecks leak_checks{pool.ledger()};
  RejectedFrees rejected_frees{pool.ledger()};
  StackCapture stacks{pool.ledger().sites()};

  // This is what the latest census of Python's objects found on each GPU.
  Mutex census_mutex;
  std::map<int, std::vector<TensorReport>> largest_tensors ABSL_GUARDED_BY(census_mutex);

  // The kernel boundary.
  KernelLedger kernel_ledger{pool.ledger()};
  KernelDecoders decoders{kernel_ledger};

  // What the hooks know about the driver.
  CuptiAudit audit;
  ContextTable contexts{pool};
  CapacityPoller capacity{pool.ledger(), driver};
  FallbackPoller fallback{pool.ledger(), driver};
  FreeWait free_wait{driver.api(), pool.caches(), pool.ledger(), audit};
  DeferredFrees deferred_frees{driver.api(), free_wait};
  ImportedSubBlocks imported_sub_blocks;
  CurrentPools current_pools;
  OpenCaptures captures;
  PitchCache pitches;
  std::array<ContextCosts, kMaxDevices> context_costs;
  // This is the size that the program last asked of a heap for malloc on the device.
  std::atomic<Bytes> device_heap_size = 0;
  // One is held while a context of that GPU starts or ends, and while its idle slabs are freed.
  std::array<std::recursive_mutex, kMaxDevices> slab_mutexes;
  // Each of these empties one framework's cache.
  std::array<BoundedWorker, kFrameworkCount> cache_emptiers;
  // Counts the program's allocation calls, for CUMEMSHIM_FAIL_NTH.
  std::atomic<std::int64_t> allocation_calls = 0;
};

// Start-up sets the first of these when tracking begins, and the second when CUDA has started. That
// is one moment, unless a camera library came first. A forked child clears both, since it owns none
// of its parent's memory.
inline constinit std::atomic<Shim*> tracking_shim = nullptr;
inline constinit std::atomic<Shim*> cuda_shim = nullptr;

// Returns null unless this process is being tracked.
inline Shim* TrackingShim() { return tracking_shim.load(std::memory_order_acquire); }
// Returns null unless CUDA's calls are being tracked too.
inline Shim* CudaShim() { return cuda_shim.load(std::memory_order_acquire); }

}  // namespace cumemshim

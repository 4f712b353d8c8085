#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "pool/ledger/block_map.h"
#include "pool/ledger/estimator.h"
#include "pool/ledger/ledger.h"
#include "pool/ledger/virtual_memory.h"
#include "pool/snapshot.h"

namespace cumemshim {

// Nanoseconds from any fixed point.
using Clock = std::uint64_t (*)();

// What a successful allocation call gave.
struct Allocation {
  Address address{};  // The handle, for arrays and virtual memory.
  Bytes size = 0;     // More than was asked for where the driver chooses the pitch.
};

// The tier below the pool, for one allocation call.
class Upstream {
 public:
  // Returns nothing if the driver fails.
  virtual std::optional<Allocation> Allocate() = 0;
  // Called first where the pool itself judged the request. No Allocate follows a refusal.
  virtual void Judged(int device, Bytes growth, const Admission& admission) = 0;

 protected:
  ~Upstream() = default;
};

// Every allocation and free goes through here on its way to the driver. The policy is `track`:
// each request is passed upstream as it is, and recorded.
class TrackingPool {
 public:
  TrackingPool(Region& region, Clock clock);

  void AddDevice(const DeviceInfo& info, Limit warn);

  void Allocate(Block block, Upstream& upstream);
  // Any free may meet any block. `upstream` returns whether the memory is gone. Returns the block
  // that was recorded at the address, freed or not.
  std::optional<Block> Free(Address address, absl::FunctionRef<bool()> upstream);

  // `before` is the figures from before the driver began, if this was the GPU's last context.
  void ContextDestroyed(int device, absl::FunctionRef<bool(Handle)> is_that_context,
                        std::optional<Breakdown> before);
  // A program that carries on after destroying a context meant that as its way to free.
  void ContextCreated(int device);
  // Moves the GPU to estimates, and its budget to Allocate.
  void StopTrustingKernel(int device);

  // Stamps the event with the time. Returns false for a repeat.
  bool Record(Event event);
  Snapshot TakeSnapshot();

  Ledger& ledger() { return ledger_; }
  VirtualMemory& virtual_memory() { return virtual_memory_; }

 private:
  void AllocateEstimated(const Block& block, Upstream& upstream);
  void Forward(Block block, Upstream& upstream);
  void Insert(Address address, const Block& block);
  void Unplace(Address address, const Block& block);
  bool IsEstimated(const Block& block) const;

  const Clock clock_;
  const std::uint64_t start_;
  Ledger ledger_;
  VirtualMemory virtual_memory_{ledger_};
  std::array<std::unique_ptr<Estimator>, kMaxDevices> estimators_;
  std::mutex distrust_mutex_;
  BlockMap blocks_;
};

}  // namespace cumemshim

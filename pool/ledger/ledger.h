#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "pool/base/clock.h"
#include "pool/base/units.h"
#include "pool/budget/budget.h"
#include "pool/budget/ram_account.h"
#include "pool/budget/spill_quota.h"
#include "pool/ledger/committed_account.h"
#include "pool/ledger/in_use_counters.h"
#include "pool/ledger/moment_log.h"
#include "pool/model/block.h"
#include "pool/model/event.h"
#include "pool/model/figures.h"
#include "pool/model/kinds.h"
#include "pool/region/event_log.h"
#include "pool/region/pool_table.h"
#include "pool/region/region.h"
#include "pool/region/site_table.h"

namespace cumemshim {

// Describes memory that one kernel request gave, as it was charged and will be credited.
struct Commitment {
  int device = 0;
  Purpose purpose = Purpose::kUnattributed;
  PoolId pool = PoolId::kNone;
  Bytes size = 0;
  // Hidden memory gets its site once its call has returned, and external memory at once.
  SiteId site = SiteId::kUnknown;
  WorkStamp born;
};

// Keeps the region's totals for each GPU, call site and CUDA pool in step, and owns the accounts
// and tables that hold them. It knows amounts, not addresses.
//
// The maps of live things charge and credit blocks here, and the kernel boundary commits and
// releases memory, from any thread. The ledger has no lock of its own. It takes those of its parts,
// so the caller may hold only locks that come before those in the lock order.
class Ledger {
 public:
  // A region that has GPUs already is taken as it is, to be read. `coarse_clock` is a cheaper clock
  // for the hot path, and may lag by a few milliseconds.
  Ledger(Region& region, Clock clock, Clock coarse_clock = nullptr);

  // Returns the nanoseconds since the ledger was made.
  std::uint64_t Now() const { return clock_() - start_; }

  // Adds a GPU. One thread calls it, in the order of CUDA's ordinals, at most kMaxDevices times.
  void AddDevice(const DeviceInfo& info, Limit warn, Peers* peers = nullptr);
  // Takes the name, the UUID and the traits that CUDA gives a GPU that was added before it started.
  void RenameDevice(int device, const DeviceInfo& info);
  // Sets the budget for pinned memory. It is called before anything is pinned.
  void SetHostBudget(const BudgetTerms& terms);
  // Makes the account of system RAM. It is called before any GPU is added.
  void WatchRam(RamSource& source, Bytes floor, Limit warn, bool integrated);
  // Records what the user wants done about an OOM. It is called before any GPU is added.
  void SetOomPolicies(OomPolicies policies, Limit spill_limit);
  int device_count() const { return static_cast<int>(region_.device_count); }
  bool HasDevice(int device) const { return device >= 0 && device < device_count(); }

  // These two count the program's work. Every new block is stamped before it is charged or kept.
  // `thread` numbers the threads that launch, from 0.
  void CountLaunch(std::size_t thread) {
    ProgressRecord& progress = region_.progress;
    if (thread < progress.own_launches.size()) {
      AddSingleWriter(progress.own_launches[thread], 1);
    } else {
      progress.shared_launches.fetch_add(1, std::memory_order_relaxed);
    }
  }
  [[nodiscard]] Block Stamp(Block block) {
    ProgressRecord& progress = region_.progress;
    block.born = WorkStamp(progress.allocations.fetch_add(1, std::memory_order_relaxed) +
                           progress.Launches());
    return block;
  }

  // These two add a block to the amounts and subtract it. `is_new` is false for a block that comes
  // back after a failed free.
  void Charge(const Block& block, bool is_new = false);
  void Credit(const Block& block);
  // These do the same for a block that lies in a sub-allocator's segment.
  void ChargeTensor(const Block& tensor) { ChangeTensor(tensor, Step::kCreate); }
  void CreditTensor(const Block& tensor) { ChangeTensor(tensor, Step::kCredit); }
  // Adds or subtracts a block that the driver gave, for the limits on pinned memory. They count a
  // whole slab, whichever parts of it are in use.
  void ChangeSlab(const Block& block, bool adds);
  // Credits a block that went with its context, but remembers that it was never freed.
  void Abandon(const Block& block);
  // Forgets the abandoned blocks of the sites on this GPU, or of only the sites of one kind.
  [[gnu::noinline]] void ForgetAbandoned(int device, std::optional<Kind> only = std::nullopt);

  // Adds bytes to a layer or subtracts them. `since` is a peak epoch of the layer's GPU. If a peak
  // has been set after that one, the change is also made to what the layer held at the peak.
  void ChangeLayer(SiteId layer, Bytes bytes, bool adds, std::optional<std::uint64_t> since = {});
  std::uint64_t PeakEpoch(int device) const {
    return region_.devices[device].peak_epoch.load(std::memory_order_relaxed);
  }

  // These record what the shim has learnt of a site's tensors.
  void SetHint(SiteId site, TensorHint hint) { SiteAt(site).hint = hint; }
  void SetPadding(SiteId layer, Bytes bytes) { region_.evidence[Index(layer)].padding = bytes; }
  void AddPadding(SiteId site, Bytes bytes) { region_.evidence[Index(site)].padding += bytes; }
  void NoteBackwardEnded(SiteId site);
  void SetKeeper(SiteId site, std::string_view keeper) {
    region_.evidence[Index(site)].keeper = sites_.InternText(keeper);
  }

  [[gnu::noinline]] void CountCall(SiteId site, std::uint64_t nanoseconds, bool waited);
  void CountIdleContexts(SiteId site, int change) { SiteAt(site).idle_contexts += change; }
  void SetBytesPerThread(SiteId site, Bytes bytes) { SiteAt(site).bytes_per_thread = bytes; }

  // Ends a hold from CommittedAccount::Admit with what the kernel gave. A size of 0 means that the
  // kernel refused.
  void Commit(Bytes held, const Commitment& granted);
  // Names the site that took this hidden or external memory.
  void Attribute(Commitment& commitment, SiteId site);
  // Credits memory that the kernel has freed. Hidden memory that goes `with_context` is remembered,
  // for a report on the time before. With `hold`, the bytes stay held until they are settled.
  void Release(const Commitment& commitment, bool with_context = false, bool hold = false);
  // Stamps the event with the time and adds it to the log. Returns false for a repeat.
  bool RecordEvent(Event event, const Holders& holders = {});
  std::optional<Survival> ReadSurvival(SiteId site, std::uint64_t work) const;
  void SetReferences(SiteId site, const References& references) {
    region_.evidence[Index(site)].references = references;
  }
  Moments ReadMoments(int device) const;
  // Notes that what the program has made so far is not growth.
  void EndWarmUp() { region_.warm_up = region_.progress.Read().Work(); }
  Timeline ReadTimeline(int device, std::uint64_t now) const;

  InUseCounters& in_use(int device) const { return gpus_[device]->in_use; }
  CommittedAccount& account(int device) const { return gpus_[device]->account; }
  // Returns null if pinned memory has no budget.
  HostAccount* host_account() const { return host_account_.get(); }
  // Returns null until WatchRam has been called.
  RamAccount* ram() const { return ram_.get(); }
  bool TrustsKernel(int device) const {
    return region_.devices[device].source.load(std::memory_order_relaxed) ==
           CommittedSource::kKernel;
  }
  // Returns whether the block is part of its GPU's figures.
  bool Counts(const Block& block) const {
    return IsOnGpu(block.kind) || IsCounted(block.kind, region_.devices[block.device].integrated);
  }
  bool IsSegment(const Block& block) const {
    return region_.sites[Index(block.site)].makes_segments;
  }
  const Region& region() const { return region_; }
  SiteTable& sites() { return sites_; }
  PoolTable& pools() { return pools_; }
  EventLog& events() { return events_; }
  SpillQuota& spill_quota() { return spill_quota_; }

 private:
  enum class Step { kCreate, kCharge, kCredit };
  struct Gpu {
    Gpu(Region& region, int device, RunClock clock, Limit warn, Peers* peers, RamAccount* ram)
        : in_use(region, device),
          moments(region, device),
          account(region, device, in_use, clock, warn, peers, ram) {}
    InUseCounters in_use;
    MomentLog moments;
    CommittedAccount account;
  };

  SiteRecord& SiteAt(SiteId site) { return region_.sites[Index(site)]; }
  // These two are apart because a framework's loop is slowed by every test that the path for blocks
  // would add to each tensor.
  void ChangeBlock(const Block& block, Step step);
  void ChangeTensor(const Block& tensor, Step step);
  // Does what comes before the lock of the block's GPU is taken, and returns the time.
  std::uint64_t BeginChange(const Block& block, Step step);
  // The caller of these three holds the spin lock of the GPU that the site belongs to. The first
  // returns the site's new count. `epoch` is the site's PeakEpochOf.
  static std::uint64_t ChangeAmounts(SiteRecord& site, std::uint64_t epoch, Bytes bytes, bool adds);
  void ChangeLayerAmounts(SiteRecord& layer, Bytes bytes, bool adds);
  void ChangeSite(const Block& block, Step step, std::uint64_t epoch, std::uint64_t now);
  [[gnu::noinline]] void ChangeForeignSite(const Block& block, Step step, std::uint64_t now);
  [[gnu::noinline]] void ChangeSpilled(const Block& block, bool adds, std::uint64_t now);
  [[gnu::noinline]] void ChangeSide(const Block& block, Side side, bool adds);

  Region& region_;
  const Clock clock_;
  const std::uint64_t start_;
  const RunClock coarse_clock_;
  std::array<std::unique_ptr<Gpu>, kMaxDevices> gpus_;
  std::unique_ptr<HostAccount> host_account_;
  std::unique_ptr<RamAccount> ram_;
  SiteTable sites_;
  PoolTable pools_;
  EventLog events_;
  SpillQuota spill_quota_;
};

}  // namespace cumemshim

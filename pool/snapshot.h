// What the tracking pool knew at one moment, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "pool/ledger/ledger.h"
#include "pool/ledger/scopes.h"
#include "pool/stretch.h"

namespace cumemshim {

struct ModuleInfo {
  std::string path;
  std::string build_id;  // In hexadecimal; empty if the file has none.
};

// Either `text`, or an offset in the module with this index in Snapshot::modules.
struct RawFrame {
  std::size_t module = 0;
  std::uint64_t offset = 0;
  std::string text;
};

struct Holding {
  Bytes bytes = 0;
  std::uint64_t count = 0;

  Holding& operator+=(const Holding& other) {
    bytes += other.bytes;
    count += other.count;
    return *this;
  }
};

// Host time in the driver, in nanoseconds.
struct CallTimes {
  std::uint64_t calls = 0;
  std::uint64_t total = 0;
  std::uint64_t slowest = 0;
  std::uint64_t waiting_calls = 0;
  std::uint64_t waiting = 0;
};

struct SiteSnapshot {
  SiteId id = SiteId::kUnknown;
  Kind kind = Kind::kOther;
  int device = 0;
  std::string call;
  std::vector<RawFrame> stack;
  Holding live;
  Holding abandoned;
  Holding at_peak;  // Of in use, or of pinned or managed memory where those are beside it.
  std::uint64_t created = 0;
  std::uint64_t highest_count = 0;
  CallTimes times;
  std::optional<Growth> growth;  // Of bytes, or for objects of their number.
  // For hidden memory.
  Purpose purpose = Purpose::kBlocks;
  std::string kernel;
  Bytes bytes_per_thread = 0;
  std::uint32_t idle_contexts = 0;
};

struct DeviceSnapshot {
  DeviceInfo info;
  CommittedSource source = CommittedSource::kKernel;
  Distrust distrust = Distrust::kUnseen;
  DriverStack stack = DriverStack::kUnknown;
  DeviceFigures figures;
  Bytes limit = 0;  // What the budget and the device leave to this process.
  Timeline timeline;
};

struct SiteHolding {
  SiteId site = SiteId::kUnknown;
  Holding held;
  Bytes traps = 0;  // In PyTorch: its share of what is free in the segments that it is in.
};

// One allocator's memory: reserved = in_use + releasable + trapped.
struct AllocatorSnapshot {
  Purpose purpose = Purpose::kBlocks;
  int device = 0;
  PoolState pool;  // For Purpose::kPools.
  Bytes reserved = 0;
  PoolMode mode = PoolMode::kTrack;  // Any other for a store of ours.
  std::optional<std::uint8_t> store;
  bool is_pytorch = false;
  Bytes in_use = 0;
  Bytes releasable = 0;
  Bytes trapped = 0;
  Bytes largest_free = 0;
  Bytes rounding = 0;  // Of the trapped bytes, those at the end of blocks that were rounded up.
  bool estimated = false;
  bool before_teardown = false;  // Gone now, with the last context.
  // The sites whose blocks share a granule with trapped memory, largest first.
  std::vector<SiteHolding> held_by;
  std::vector<Stretch> map;
};

struct Snapshot {
  std::uint64_t nanoseconds = 0;  // Since the pool was made.
  std::vector<DeviceSnapshot> devices;
  std::array<Level, kSideCount> sides;
  Bytes host_budget = kUnlimited;
  SystemFigures system;
  std::vector<ModuleInfo> modules;
  // Sorted by id. Sites that a report would have nothing to say about are left out.
  std::vector<SiteSnapshot> sites;
  std::vector<AllocatorSnapshot> allocators;
  EventHistory events;
  std::vector<ScopeFigures> scopes;
};

// Reads all but the allocators, which need the live blocks; their sites are included.
Snapshot ReadSnapshot(Ledger& ledger, std::uint64_t now, std::vector<AllocatorSnapshot> allocators);
// All but the sites and the timelines, which is quick.
Snapshot ReadTotals(Ledger& ledger, std::uint64_t now);
// The GPUs and the sites that are growing, and nothing else.
Snapshot ReadGrowingSites(Ledger& ledger);

// What each site has not freed.
using Holdings = std::map<SiteId, Holding>;
Holdings ReadHoldings(const Region& region);
// A snapshot in which only what the sites have gained since is live; nothing if none has gained.
std::optional<Snapshot> ReadGains(Ledger& ledger, Holdings before);

// A snapshot of nothing but the sites of one event, to name them while the program runs.
Snapshot ReadSitesOf(const Region& region, const Event& event);

}  // namespace cumemshim

// What the tracking pool knew at one moment, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pool/ledger/ledger.h"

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

struct SiteSnapshot {
  SiteId id = SiteId::kUnknown;
  Kind kind = Kind::kOther;
  int device = 0;
  std::string call;
  std::vector<RawFrame> stack;
  Holding live;
  Holding abandoned;
  Holding at_peak;
};

struct DeviceSnapshot {
  DeviceInfo info;
  CommittedSource source = CommittedSource::kKernel;
  DeviceFigures figures;
};

struct SiteHolding {
  SiteId site = SiteId::kUnknown;
  Holding held;
};

// One allocator's memory: reserved = in_use + releasable + trapped.
struct AllocatorSnapshot {
  Purpose purpose = Purpose::kBlocks;
  int device = 0;
  PoolState pool;  // For Purpose::kPools.
  Bytes reserved = 0;
  Bytes in_use = 0;
  Bytes releasable = 0;
  Bytes trapped = 0;
  Bytes largest_free = 0;
  // The sites whose blocks share a granule with trapped memory, largest first.
  std::vector<SiteHolding> held_by;
};

struct Snapshot {
  std::uint64_t nanoseconds = 0;  // Since the pool was made.
  std::vector<DeviceSnapshot> devices;
  Level pinned;
  Level managed;
  std::vector<ModuleInfo> modules;
  // Sorted by id. Sites that hold nothing and that nothing here refers to are left out.
  std::vector<SiteSnapshot> sites;
  std::vector<AllocatorSnapshot> allocators;
  EventHistory events;
};

// Reads all but the allocators, which need the live blocks; their sites are included.
Snapshot ReadSnapshot(Ledger& ledger, std::vector<AllocatorSnapshot> allocators);

// A snapshot of nothing but one site, to name it while the program runs.
Snapshot ReadSite(const Region& region, SiteId site);

}  // namespace cumemshim

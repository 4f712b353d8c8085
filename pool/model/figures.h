// The figures that reports are made of, as plain data: each GPU's memory in use, reserved and
// committed, the rows that add up to those three, and the machine's RAM. The region stores
// Breakdown and SystemFigures, so a change to either changes the state file's format.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pool/base/units.h"
#include "pool/model/kinds.h"

namespace cumemshim {

using BytesByPurpose = std::array<Bytes, kPurposeCount>;

// Splits one GPU's committed memory into the rows of the report. The totals are sums of the rows,
// so a table cannot fail to add up.
struct Breakdown {
  Bytes in_use = 0;
  Bytes framework_cache = 0;
  Bytes pool_idle = 0;
  Bytes shim_cache = 0;
  Bytes rounding = 0;

  Bytes context = 0;
  Bytes code = 0;
  Bytes local_memory = 0;
  Bytes objects = 0;
  Bytes unattributed = 0;

  Bytes Reserved() const { return in_use + framework_cache + pool_idle + shim_cache + rounding; }
  Bytes Committed() const {
    return Reserved() + context + code + local_memory + objects + unattributed;
  }
  bool operator==(const Breakdown&) const = default;
};

// Holds each figure's own highest value. The three need not date from the same moment.
struct Peaks {
  Bytes in_use = 0;
  Bytes reserved = 0;
  Bytes committed = 0;
};

struct Level {
  Bytes now = 0;
  Bytes peak = 0;
};

// Works out the rows from the amounts for each purpose. `cached` is what is free in our own slabs.
// Memory in use counts as committed even where `committed` does not show it, which is what an
// estimate needs.
Breakdown BreakDown(const BytesByPurpose& in_use, const BytesByPurpose& committed, Bytes cached);

// Holds the highest value of each figure in each step of the run. The lists are equally long.
struct Timeline {
  double step_seconds = 0;
  std::vector<Bytes> in_use;
  std::vector<Bytes> reserved;
  std::vector<Bytes> committed;
  std::vector<Bytes> spilled;  // It is empty if nothing was.
};

// Says how much memory a GPU or a call site had in host RAM, and for how long it had any.
struct Spill {
  Bytes now = 0;
  Bytes peak = 0;
  double seconds = 0;
};

// Adds up what other allocators gave back so that failed calls could be tried again.
struct Reclaimed {
  std::uint64_t count = 0;
  Bytes bytes = 0;
};

// Both times are in seconds since the start of the run.
struct TimeSpan {
  double start = 0;
  double end = 0;
};

// Says what the whole process did while a scope was open, added up over its GPUs. Where several
// scopes have one name, the peaks are their highest and the changes are their sum.
struct ScopeFigures {
  std::string name;
  std::uint64_t count = 0;
  Bytes peak_in_use = 0;
  Bytes peak_increase = 0;  // This is measured from what was in use at the start.
  std::int64_t net_change = 0;
  Bytes peak_committed = 0;
  std::vector<TimeSpan> spans;  // They are in order, and those that lie close together are joined.
};

// Holds one sub-allocator's figures on one GPU.
struct FrameworkFigures {
  Level tensors;
  Level segments;
  Bytes cache_at_peak = 0;  // This is its part of the framework cache in `at_peak`.
};

struct DeviceFigures {
  Breakdown now;
  Breakdown at_peak;
  Peaks peak;
  std::optional<Breakdown> before_teardown;
  BytesByPurpose committed{};
  std::array<FrameworkFigures, kFrameworkCount> frameworks{};
};

struct DeviceInfo {
  std::string uuid;
  std::string name;
  bool integrated = false;
  Bytes total = 0;
  Bytes budget = kUnlimited;
  // It is set if a kernel request commits managed memory at once, rather than when it is touched.
  bool commits_managed = false;
};

// Describes one CUDA pool.
struct PoolState {
  PoolId id = PoolId::kNone;
  Handle handle{};  // It is zero once the pool is destroyed.
  std::uint32_t number = 0;
  int device = 0;
  // This is the kind of the pool's blocks, since a pool may also hold pinned or managed memory.
  Kind kind = Kind::kAsync;
  bool is_default = false;
  SiteId created_at = SiteId::kUnknown;
  SiteId threshold_set_at = SiteId::kUnknown;
  Bytes release_threshold = 0;
  Bytes committed = 0;
  Bytes chunk = kUsualPoolChunk;
};

inline constexpr Bytes kNotKnown = kUnlimited;

// Says whether one of the kernel's figures counts GPU memory, which depends on the release.
enum class Inclusion : std::uint8_t { kUnknown, kNo, kYes };

// Holds one reading of the machine's RAM. A figure that could not be read is kNotKnown.
struct RamReading {
  Bytes total = kNotKnown;
  Bytes available = kNotKnown;  // This is MemAvailable, less the free CMA that no GPU can use.
  Bytes cma_free = 0;
  Bytes file_cache = kNotKnown;
  // This much is in no line of /proc/meminfo. It is what drivers hold, GPU memory included.
  Bytes unaccounted = kNotKnown;
  Bytes driver_pool = kNotKnown;  // The driver keeps this much GPU memory that has been freed.
  // These two are the tightest cgroup's. Without one, both are unlimited.
  Bytes cgroup_limit = kUnlimited;
  Bytes cgroup_room = kUnlimited;
  bool cgroup_unreadable = false;
  bool cma_unknown = false;  // /proc/meminfo ended before the place for its CMA lines.
  // The rest is filled in only by a full reading.
  Bytes swap = kNotKnown;
  Bytes zram = 0;
  Bytes resident = kNotKnown;  // This process has this much in anonymous and shared pages.
};

// Holds a reading of the machine's RAM, and this process's part in it.
struct SystemFigures {
  RamReading ram;
  bool measured = false;
  bool pool_is_estimate = false;
  Inclusion gpu_in_rss = Inclusion::kUnknown;
  Inclusion gpu_in_cgroup = Inclusion::kUnknown;
  Bytes process_gpu = 0;
  Bytes lazy_managed = 0;  // This memory takes RAM when it is touched, which we cannot see.
  Bytes process_cpu = kNotKnown;
  Bytes lowest_available = kNotKnown;
  Bytes floor = 0;

  Bytes Available() const {
    return ram.available == kNotKnown ? kNotKnown : std::min(ram.available, ram.cgroup_room);
  }
};

}  // namespace cumemshim

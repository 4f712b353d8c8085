// The region holds all that a report needs, except the maps of live things. It is one piece of
// memory without pointers, so that it can be a mapped file, and its layout is a stored format.
//
// All zeroes is the empty state, so pages that are never used stay untouched. A table's entry is
// complete before the count that publishes it rises. The region has no lock: each part is written
// through the class that its comment names, under that class's lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "pool/base/units.h"
#include "pool/model/event.h"
#include "pool/model/figures.h"
#include "pool/model/frame.h"
#include "pool/model/kinds.h"
#include "pool/model/snapshot.h"
#include "pool/region/site_history.h"
#include "pool/region/spill_record.h"
#include "pool/region/time_series.h"

namespace cumemshim {

inline constexpr std::uint64_t kRegionMagic = 0x4d4853'4d454d5543;  // It spells "CUMEMSH".
inline constexpr std::uint32_t kRegionVersion = 3;

inline constexpr std::size_t kMaxDevices = 64;
inline constexpr std::size_t kMaxPools = 1024;
inline constexpr std::size_t kMaxModules = 4096;
inline constexpr std::size_t kMaxSites = 1 << 16;
inline constexpr std::size_t kMaxFrames = 1 << 21;
inline constexpr std::size_t kMaxText = 1 << 22;
inline constexpr std::size_t kMaxEvents = 256;
inline constexpr std::size_t kHolderRingSize = 1 << 14;

// Holds one GPU's figures. InUseCounters writes those of memory in use, and CommittedAccount those
// of committed memory.
struct DeviceRecord {
  TextId uuid;
  TextId name;
  bool integrated;
  bool commits_managed;
  std::atomic<CommittedSource> source;
  std::atomic<FallbackReason> fallback_reason;
  std::atomic<DriverStack> stack;
  Bytes total;
  Bytes budget;
  Bytes limit;  // The budget, the group and other processes last left this much to this process.
  std::atomic<Bytes> tensors;
  // It is set by the first tensor that a sub-allocator reports. Until then, segments are in use
  // like any other block.
  std::atomic<bool> sees_tensors;

  BytesByPurpose committed;
  std::array<std::atomic<Bytes>, kPurposeCount> in_use;
  std::atomic<Bytes> total_in_use;

  std::atomic<Bytes> peak_in_use;
  Bytes peak_reserved;
  Breakdown at_peak;
  // It rises whenever the memory in use sets a new peak. SiteRecord::epoch says what for.
  std::atomic<std::uint64_t> peak_epoch;

  // While the GPU's last context is gone, the flag is set and the figures are those from just
  // before it went.
  bool torn_down;
  Breakdown before_teardown;
};

// Holds the figures for a GPU's blocks that contain other blocks. The slab caches write `cached`,
// and InUseCounters writes the rest.
struct NestingRecord {
  std::atomic<Bytes> cached;  // This much is free in our own slabs.
  std::atomic<Bytes> segments;
  std::atomic<Bytes> peak_segments;
  std::atomic<Bytes> peak_tensors;  // Only version 2 has this, for PyTorch.
  std::atomic<Bytes> peak_in_use;   // This peak counts tensors in place of segments.
};

// Holds one sub-allocator's part of a GPU's segments and tensors. CommittedAccount writes the last
// field, and InUseCounters the rest.
struct FrameworkRecord {
  std::atomic<Bytes> segments;
  std::atomic<Bytes> peak_segments;
  std::atomic<Bytes> tensors;
  std::atomic<Bytes> peak_tensors;
  Bytes cache_at_peak;
};
using FrameworkRecords = std::array<FrameworkRecord, kFrameworkCount>;

struct LevelRecord {
  std::atomic<Bytes> now;
  std::atomic<Bytes> peak;
};

// Describes one CUDA pool. PoolTable writes it.
struct PoolRecord {
  // It is zero once the pool is destroyed, because the driver may give the handle out again while
  // the memory lingers.
  std::atomic<Handle> handle;
  // The program's pools are numbered from 1 in order of creation, and the driver's own have 0.
  std::uint32_t number;
  std::int16_t device;
  Kind kind;
  bool is_default;
  SiteId created_at;
  SiteId threshold_set_at;
  Bytes release_threshold;
  Bytes committed;
  Bytes chunk;
};

struct ModuleRecord {
  TextId path;
  TextId build_id;
};

// Describes one call site. SiteTable writes what identifies it, once. The Ledger writes the amounts
// that it holds, under the spin lock of its GPU's InUseCounters.
struct SiteRecord {
  std::uint32_t first_frame;
  std::uint16_t depth;
  Kind kind;
  std::int16_t device;
  TextId call;
  // For hidden memory, this is its row in the report.
  Purpose purpose;
  bool makes_segments;  // The site's blocks are a sub-allocator's segments.
  Framework framework;  // This one's segments or tensors they are.
  std::atomic<TensorHint> hint;
  // For local memory, these two name the GPU kernel that needed it and give its stack size.
  TextId kernel;
  std::atomic<Bytes> bytes_per_thread;
  std::atomic<std::uint32_t> idle_contexts;

  std::atomic<std::uint64_t> created;
  // These measure the time in the driver. The calls that waited for the GPU are part of the total.
  std::atomic<std::uint64_t> calls;
  std::atomic<std::uint64_t> nanoseconds;
  std::atomic<std::uint64_t> slowest;
  std::atomic<std::uint64_t> waiting_calls;
  std::atomic<std::uint64_t> waiting_nanoseconds;

  std::atomic<Bytes> bytes;
  std::atomic<std::uint64_t> count;
  std::atomic<std::uint64_t> highest_count;
  // These count the blocks that were never freed, but went with their context.
  std::atomic<Bytes> abandoned_bytes;
  std::atomic<std::uint64_t> abandoned_count;
  // Recording a peak only advances an epoch counter. A site copies its amounts here the first time
  // that it changes in a new epoch, so the holders at the peak can be read later.
  std::atomic<std::uint64_t> epoch;
  std::atomic<Bytes> bytes_at_peak;
  std::atomic<std::uint64_t> count_at_peak;
};

// Holds the evidence on which a site is judged. The Ledger writes the history, the scan at exit
// writes the references, and shim/frameworks/ writes the rest.
struct EvidenceRecord {
  SiteHistory history;
  References references;
  // This is the most that the site held when a backward pass had ended, if that has been seen.
  std::atomic<Bytes> kept_after_backward;
  // A layer's blocks are this much larger than its parameters. All the pinned blocks that a site
  // has ever made are this much larger than PyTorch was asked for.
  std::atomic<Bytes> padding;
  std::atomic<bool> has_seen_backward_end;
  std::atomic<TextId> keeper;
  SpillRecord spill;
};

// Counts the program's work. An atomic addition is slow just after a launch, because it waits for
// the launch's writes to reach the GPU. So the first few threads that launch have a counter each.
struct ProgressRecord {
  std::atomic<std::uint64_t> allocations;
  std::atomic<std::uint64_t> shared_launches;
  std::array<std::atomic<std::uint64_t>, 4> own_launches;

  std::uint64_t Launches() const {
    std::uint64_t sum = shared_launches.load(std::memory_order_relaxed);
#pragma GCC unroll 4
    for (const auto& own : own_launches) sum += own.load(std::memory_order_relaxed);
    return sum;
  }
  Progress Read() const { return {Launches(), allocations.load(std::memory_order_relaxed)}; }
};

// Says where an event's holders lie in their ring. Positions count all that were ever added.
struct HolderRange {
  std::uint64_t first;
  std::uint64_t count;
};

// Says which process the region belongs to. The texts end in NUL.
struct ProcessRecord {
  std::int64_t pid;
  std::uint64_t pid_namespace;
  // The start is given by the monotonic clock in nanoseconds, and then in seconds since 1970.
  std::uint64_t started_at;
  std::int64_t started_on;
  // This is the time of the latest allocation or free since the start, to about a millisecond.
  std::atomic<std::uint64_t> last_change;
  // It is set when the file could grow no further, and so lacks the later sites.
  std::atomic<bool> is_cut_short;
  std::array<char, 1024> command;
  std::array<char, 128> group;
  std::array<char, 512> run_dir;
};

// Says which process of a job this is.
struct JobRecord {
  bool has_rank;
  std::uint32_t rank;
  std::uint32_t ranks;  // It is zero if the launcher did not say.
  std::array<char, 68> hostname;
};

struct TimelineRecord {
  Series in_use;
  Series reserved;
  Series committed;
};

struct Region {
  std::uint64_t magic;
  std::uint32_t version;
  std::atomic<std::uint32_t> device_count;
  std::atomic<std::uint32_t> pool_count;
  std::atomic<std::uint32_t> module_count;
  std::atomic<std::uint32_t> site_count;
  std::uint32_t frame_count;
  std::uint32_t text_size;
  std::uint64_t event_count;  // This counts all that were ever added. The ring holds the latest.
  std::array<std::uint64_t, kEventTypeCount> occurrences;

  ProcessRecord process;
  Bytes host_budget;
  SystemFigures system;
  std::array<LevelRecord, kSideCount> sides;

  std::array<DeviceRecord, kMaxDevices> devices;
  std::array<Event, kMaxEvents> events;
  std::array<PoolRecord, kMaxPools> pools;
  std::array<ModuleRecord, kMaxModules> modules;
  std::array<SiteRecord, kMaxSites> sites;
  std::array<EvidenceRecord, kMaxSites> evidence;  // Before version 3 this table had other records.
  std::array<Frame, kMaxFrames> frames;
  std::array<char, kMaxText> text;  // The strings end in NUL, and a TextId is an offset.
  // Version 1 ends here.
  std::array<NestingRecord, kMaxDevices> nesting;
  JobRecord job;
  // These do what DeviceRecord::peak_epoch does, for the memory that is beside the GPUs' figures.
  std::array<std::atomic<std::uint64_t>, kSideCount> side_epochs;
  // Version 2 has only the timelines of what follows.
  ProgressRecord progress;
  // The process writes this if it calls _exit, and its parent does when it has waited for it.
  std::atomic<Ending> ending;
  std::atomic<bool> site_table_is_full;
  std::atomic<bool> had_internal_failure;  // Some calls went uncounted.
  std::atomic<std::uint64_t> holder_count;
  std::array<HolderRange, kMaxEvents> holder_ranges;  // There is one for each entry of `events`.
  std::array<FrameworkRecords, kMaxDevices> frameworks;
  // The program or `cumemshim warm` writes here how much work had been done when warm-up ended.
  std::atomic<std::uint64_t> warm_up;
  OomPolicies on_oom;
  std::array<OomRecord, kMaxDevices> ooms;
  std::array<TimelineRecord, kMaxDevices> timelines;
  std::array<Series, kMaxDevices> spill_timelines;
  std::array<Holder, kHolderRingSize> holders;
};

static_assert(std::is_standard_layout_v<Region> && std::is_trivially_destructible_v<Region>);
static_assert(std::atomic<Bytes>::is_always_lock_free);
static_assert(offsetof(SiteRecord, kernel) == 20, "earlier versions have the same layout");
static_assert(kMaxSites <= 1 << 16, "a Block has 16 bits for its site");

// Makes an empty region in `zeroed`, which is sizeof(Region) bytes of zeroes that outlive every
// user of the result.
inline Region& FormatRegion(void* zeroed) {
  Region& region = *static_cast<Region*>(zeroed);
  region.magic = kRegionMagic;
  region.version = kRegionVersion;
  region.host_budget = kUnlimited;
  region.pool_count = region.module_count = region.site_count = region.text_size = 1;
  region.sites[Index(SiteId::kUnknown)].kind = Kind::kOther;
  return region;
}

// Returns whether the site's blocks are segments, whose tensors are counted in their place.
inline bool IsCountedByTensors(const Region& region, const SiteRecord& site) {
  return site.makes_segments && region.devices[site.device].sees_tensors;
}

// Returns the peak epoch of the figure that the site's blocks count towards.
inline std::uint64_t PeakEpochOf(const Region& region, const SiteRecord& site) {
  const DeviceRecord& device = region.devices[site.device];
  const std::optional<Side> side =
      IsInUse(site.kind, device.integrated) ? std::nullopt : SideOf(site.kind);
  return (side ? region.side_epochs[Index(*side)] : device.peak_epoch)
      .load(std::memory_order_relaxed);
}

// Adds to a counter that has one writer at a time, and so needs no atomic addition. Returns the
// sum.
template <typename Number>
Number AddSingleWriter(std::atomic<Number>& counter, std::type_identity_t<Number> change) {
  const Number sum = counter.load(std::memory_order_relaxed) + change;
  counter.store(sum, std::memory_order_relaxed);
  return sum;
}

inline void RaiseSingleWriter(std::atomic<Bytes>& peak, Bytes value) {
  if (value > peak.load(std::memory_order_relaxed)) peak.store(value, std::memory_order_relaxed);
}

// Raises a peak that several threads may write at once. Returns whether it rose.
inline bool RaisePeak(std::atomic<Bytes>& peak, Bytes value) {
  Bytes seen = peak.load(std::memory_order_relaxed);
  while (seen < value && !peak.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
  return seen < value;
}

// Copies as much of the text as fits, and ends it with a NUL.
template <std::size_t kSize>
void SetText(std::array<char, kSize>& field, std::string_view text) {
  field[text.copy(field.data(), kSize - 1)] = '\0';
}

}  // namespace cumemshim

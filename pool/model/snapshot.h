// A snapshot is what the tracking pool knew at one moment, as plain data. pool/analysis/ fills it
// in, and every report is built from one. It is a copy, so reading it needs no lock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pool/base/units.h"
#include "pool/model/event.h"
#include "pool/model/figures.h"
#include "pool/model/frame.h"
#include "pool/model/kinds.h"
#include "pool/model/sub_allocator.h"
#include "pool/model/work.h"

namespace cumemshim {

// Stands for a run of neighbouring blocks of one site, inside a chunk.
struct Occupant {
  Bytes offset = 0;
  Bytes bytes = 0;
  SiteId site = SiteId::kUnknown;
};

// A chunk is memory that an allocator can give back only whole, such as a slab or a segment.
struct Chunk {
  Address start{};
  Bytes size = 0;
  Bytes free = 0;
  std::vector<Occupant> occupants;  // They are sorted by offset.
};

struct ModuleInfo {
  std::string path;
  std::string build_id;  // It is in hexadecimal, and empty if the file has none.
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

// Describes memory or objects that keep piling up at a site.
struct Growth {
  Holding held;  // This much had piled up when the program's work ended.
  double bytes_per_second = 0;
  double count_per_second = 0;
  double seconds = 0;  // It took this long to pile up.
  // It is set if the program did much else between the steps, so that it was not just loading.
  bool amid_work = false;
  bool amid_kernels = true;  // Some kernel was launched while it piled up.
  bool is_weak = false;      // The steps are too few, or are slowing down, to be sure of.
};

// Names a moment both by the program's progress and by the clock.
struct Instant {
  Progress progress;
  std::uint64_t nanoseconds = 0;
};

// Says which of a site's blocks have survived, by the window of work in which they were made.
struct Survival {
  struct Cohort {
    std::size_t window = 0;
    Holding survivors;
  };

  std::vector<Cohort> cohorts;
  // This has the fewest blocks that the site held in each window. It is empty for a site that has
  // never held many.
  std::vector<std::uint32_t> lows;
  Instant first;
  Instant last;
  std::uint64_t as_of = 0;  // The survivors were alive after this much work.
  // This is the most work that a block lived through before it was freed.
  std::uint64_t longest_life = 0;
  // A block larger than all before it sets a record. These are counted since the site last held
  // nothing.
  std::uint32_t size_records = 0;
  std::uint64_t first_record_at = 0;
  std::uint64_t last_record_at = 0;
  Bytes largest = 0;
};

// Says what the scan at exit found for one site's blocks. The region stores it.
struct References {
  std::uint32_t held;  // The program still pointed to this many blocks.
  std::uint32_t lost;
  Bytes lost_bytes;
  // The root led to one of the held blocks. It is a global's address, or a return address in the
  // frame that has the pointer.
  Frame root;
  Reference root_kind;
  bool any_unknown;
  bool survived_reset;  // Some block is older than a reset of its GPU.
};

// Says what keeps a site's growing tensors alive in Python. The region stores it as text, which is
// `how`, a newline and `path`.
struct Keeper {
  std::string how;   // It is "reference", "traceback", "garbage" or "native".
  std::string path;  // It is like "server.sessions[...]", and may be empty.

  static Keeper Decode(const std::string& text) {
    const std::size_t end = text.find('\n');
    return end != std::string::npos ? Keeper{text.substr(0, end), text.substr(end + 1)} : Keeper{};
  }
};

// Says how long a site's calls spent in the driver, in nanoseconds.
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
  std::vector<Frame> stack;  // The snapshot has the modules and the texts that they refer to.
  Holding live;
  Holding abandoned;
  // The site held this at the peak of memory in use. For pinned or managed memory that is not among
  // a GPU's figures, the peak is that memory's own.
  Holding at_peak;
  std::uint64_t created = 0;
  std::uint64_t highest_count = 0;
  CallTimes times;
  std::optional<Survival> survival;
  // A state file from before version 3 gives this in place of `survival`.
  std::optional<Growth> growth;
  References references{};
  Spill spill;
  // These are for tensors and segments.
  Framework framework = Framework::kPytorch;
  bool is_segment = false;  // Its tensors are counted in its place.
  TensorHint hint = TensorHint::kNone;
  std::optional<Bytes> kept_after_backward;
  Bytes padding = 0;   // It is as in the EvidenceRecord.
  std::string keeper;  // This is a Keeper's text.
  // The rest is set only for hidden memory, except that a layer has its label in `kernel`.
  Purpose purpose = Purpose::kBlocks;
  std::string kernel;
  Bytes bytes_per_thread = 0;
  std::uint32_t idle_contexts = 0;
};

// Says who held one GPU's memory in use when that was highest, during one step of the run.
struct FullestMoment {
  struct Share {
    Bytes bytes : 48;
    std::uint64_t site : 16;
  };

  Bytes total = 0;
  std::vector<Share> largest;
};

struct Moments {
  double step_seconds = 0;
  // There is one for each step. Steps in which nothing changed share theirs.
  std::vector<std::shared_ptr<const FullestMoment>> steps;
};

struct DeviceSnapshot {
  DeviceInfo info;
  CommittedSource source = CommittedSource::kKernel;
  FallbackReason fallback_reason = FallbackReason::kUnseen;
  DriverStack stack = DriverStack::kUnknown;
  DeviceFigures figures;
  Bytes limit = 0;  // The budget and the device leave this much to this process.
  Timeline timeline;
  Moments moments;  // A state file has none.
  Spill spill;
  Bytes needed = 0;  // Under this budget nothing would have spilled.
  Reclaimed reclaimed;
};

struct SiteHolding {
  SiteId site = SiteId::kUnknown;
  Holding held;
  // In a sub-allocator, this is the site's share of the free bytes in the segments that it is in.
  Bytes traps = 0;
};

// Describes one allocator's memory, of which reserved = in_use + releasable + trapped.
struct AllocatorSnapshot {
  Purpose purpose = Purpose::kBlocks;
  int device = 0;
  PoolState pool;  // It is set only for Purpose::kPools.
  Bytes reserved = 0;
  PoolMode mode = PoolMode::kTrack;  // It is kTrack unless this is one of our slab caches.
  std::optional<std::uint8_t> cache;
  const SubAllocatorInfo* sub_allocator = nullptr;  // It is null unless this is such an allocator.
  Bytes in_use = 0;
  Bytes releasable = 0;
  Bytes trapped = 0;
  Bytes largest_free = 0;
  Bytes rounding = 0;  // This part of `trapped` is at the ends of blocks that were rounded up.
  bool estimated = false;
  bool before_teardown = false;  // The allocator has since gone with the GPU's last context.
  // These sites have blocks that share a chunk with trapped memory. The largest comes first.
  std::vector<SiteHolding> held_by;
  std::vector<Chunk> map;  // These are the partly used chunks that trap the most.
};

struct Snapshot {
  std::uint64_t nanoseconds = 0;  // This is the time since the tracking pool was made.
  std::int64_t pid = 0;           // It is zero unless the process is running.
  std::vector<DeviceSnapshot> devices;
  std::array<Level, kSideCount> sides;
  Bytes host_budget = kUnlimited;
  SystemFigures system;
  Progress progress;
  std::uint64_t warm_up = 0;  // What was made during this much work is not growth.
  OomPolicies on_oom;
  bool site_table_is_full = false;
  // It is set for a state file from before version 3, whose findings keep the ids that they had.
  bool is_legacy = false;
  std::vector<ModuleInfo> modules;
  std::map<TextId, std::string> texts;
  // The sites are sorted by id. Those that a report would have nothing to say about are left out.
  std::vector<SiteSnapshot> sites;
  std::vector<SiteSnapshot> layers;  // The sites of the kind kLayer are here, and not in `sites`.
  std::vector<AllocatorSnapshot> allocators;
  std::vector<AllocatorSnapshot> allocators_at_oom;  // These are from the latest OOM.
  EventHistory events;
  std::vector<ScopeFigures> scopes;
};

}  // namespace cumemshim

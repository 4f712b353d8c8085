#include "reporter/state/state_reader.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <cerrno>

#include <cstddef>
#include <cstring>
#include <memory>
#include "absl/strings/str_cat.h"
#include "pool/analysis/read_snapshot.h"
#include "pool/base/clock.h"
#include "pool/region/repair.h"
#include "reporter/build/build_report.h"
#include "reporter/formats/json.h"
#include "reporter/state/liveness.h"
#include "reporter/state/low_water.h"
#include "reporter/state/state_folder.h"

namespace cumemshim {
namespace {

struct Unmap {
  void operator()(Region* region) const { munmap(region, sizeof(Region)); }
};
using RegionPtr = std::unique_ptr<Region, Unmap>;

bool IsKnown(std::uint32_t version) { return version >= 1 && version <= kRegionVersion; }

// The file is read and not mapped, because a mapping would raise SIGBUS if the file were cut short.
void ReadPart(const Descriptor& file, std::size_t offset, void* to, std::size_t size) {
  for (char* bytes = static_cast<char*>(to); size != 0;) {
    const ssize_t got = pread(file.get(), bytes, size, static_cast<off_t>(offset));
    if (got == 0) throw BadFile("it ends too early: the file is cut short");
    if (got < 0 && errno != EINTR) throw BadFile(std::strerror(errno));
    if (got < 0) continue;
    bytes += got;
    offset += got;
    size -= got;
  }
}

// Says where the parts that have moved between versions lie in a file.
struct FileLayout {
  // Everything from the frames to the peak epochs lies this much earlier than it does in a Region.
  std::size_t shift = 0;
  std::size_t timelines = offsetof(Region, timelines);
  std::size_t size = sizeof(Region);
};

FileLayout LayoutOf(std::uint32_t version) {
  if (version == kRegionVersion) return {};
  const std::size_t shift = kMaxSites * (sizeof(EvidenceRecord) - sizeof(LowWaterRecord));
  const std::size_t timelines = offsetof(Region, progress) - shift;
  return {shift, timelines,
          version == 1 ? offsetof(Region, nesting) - shift : timelines + sizeof(Region::timelines)};
}

// Gives each site of a file from before version 3 the growth that its own kind of record shows.
void ReadLegacyGrowth(const Descriptor& file, Snapshot& snapshot) {
  for (SiteSnapshot& site : snapshot.sites) {
    LowWaterRecord record{};
    ReadPart(file, offsetof(Region, evidence) + Index(site.id) * sizeof(record), &record,
             sizeof(record));
    site.growth = GrowthByLowWater(site, record, snapshot.nanoseconds);
  }
}

// A forked child inherits the mapping of its parent's state file, and the driver's open files.
std::vector<OtherProcess> FindForkedChildren(const ProcessState& state) {
  const std::string name = absl::StrCat(state.pid, "-", state.started_at, kStateExtension);
  std::vector<OtherProcess> children;
  for (const std::string& process : FilesIn("/proc", "")) {
    const std::int64_t pid = std::atoll(process.c_str() + process.rfind('/') + 1);
    std::string maps;
    if (pid == 0 || pid == state.pid || !ReadFile(process + "/maps", 16 * kMiB, maps) ||
        maps.find(name) == std::string::npos)
      continue;
    std::string command;
    ReadFile(process + "/comm", kKiB, command);
    children.push_back({.pid = pid, .name = command.substr(0, command.find('\n'))});
  }
  return children;
}

void UpgradeFromVersionOne(Region& region) {
  // Version 1 had PyTorch's total, but not its segments or its tensors' sites.
  for (DeviceRecord& device : region.devices) device.sees_tensors = false;
  // Version 1 also did not record who held pinned and managed memory at their own peaks.
  for (SiteRecord& site : std::span(region.sites).first(region.site_count)) {
    if (!SideOf(site.kind)) continue;
    site.epoch = site.bytes_at_peak = site.count_at_peak = 0;
  }
}

// Version 2 saw inside PyTorch alone, so each GPU's sums are PyTorch's.
void UpgradeFromVersionTwo(Region& region) {
  for (std::size_t device = 0; device < kMaxDevices; ++device) {
    FrameworkRecord& pytorch = region.frameworks[device][Index(Framework::kPytorch)];
    const NestingRecord& nesting = region.nesting[device];
    pytorch.segments = nesting.segments.load();
    pytorch.peak_segments = nesting.peak_segments.load();
    pytorch.tensors = region.devices[device].tensors.load();
    pytorch.peak_tensors = nesting.peak_tensors.load();
  }
}

RegionPtr ReadRegion(const Descriptor& file) {
  void* const memory = mmap(nullptr, sizeof(Region), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw BadFile(std::strerror(errno));
  RegionPtr owner(static_cast<Region*>(memory));
  Region& region = *owner;

  ReadPart(file, 0, &region, offsetof(Region, process));
  const std::uint32_t version = region.version;
  if (!IsKnown(version)) {
    throw BadFile(absl::StrCat("it is a state file of version ", region.version,
                               " and this cumemshim reads versions 1 to ", kRegionVersion));
  }
  const auto [shift, timelines, size] = LayoutOf(version);
  if (struct stat status{};
      fstat(file.get(), &status) == 0 && static_cast<std::size_t>(status.st_size) != size) {
    throw BadFile(absl::StrCat("it has ", status.st_size, " bytes and a state file has ", size,
                               ": it was cut short or added to"));
  }
  // A site's frames and text are published before the site is. So the sites are counted first, and
  // all that they refer to is there when the rest is read.
  const std::size_t sites = std::min<std::size_t>(region.site_count, kMaxSites);
  ReadPart(file, 0, &region, offsetof(Region, sites));
  region.site_count = sites;
  ReadPart(file, offsetof(Region, sites), &region.sites, sites * sizeof(SiteRecord));
  if (version == kRegionVersion)
    ReadPart(file, offsetof(Region, evidence), &region.evidence, sites * sizeof(EvidenceRecord));
  ReadPart(file, offsetof(Region, frames) - shift, &region.frames,
           std::min<std::size_t>(region.frame_count, kMaxFrames) * sizeof(Frame));
  ReadPart(file, offsetof(Region, text) - shift, &region.text,
           std::min<std::size_t>(region.text_size, kMaxText));
  if (version == 1) {
    UpgradeFromVersionOne(region);
    return owner;
  }
  ReadPart(file, offsetof(Region, nesting) - shift, &region.nesting,
           timelines + shift - offsetof(Region, nesting));
  ReadPart(file, timelines, &region.timelines,
           std::min<std::size_t>(region.device_count, kMaxDevices) * sizeof(TimelineRecord));
  ReadPart(file, offsetof(Region, holders), &region.holders,
           std::min<std::size_t>(region.holder_count, kHolderRingSize) * sizeof(Holder));
  if (version == 2) {
    UpgradeFromVersionTwo(region);
    return owner;
  }
  ReadPart(file, offsetof(Region, spill_timelines), &region.spill_timelines,
           std::min<std::size_t>(region.device_count, kMaxDevices) * sizeof(Series));
  return owner;
}

// The time at which a dead process ended is not recorded, so its last change is used.
std::uint64_t Age(const ProcessRecord& process, bool alive) {
  const std::uint64_t now = MonotonicNanoseconds();
  const std::uint64_t age = std::max<std::uint64_t>(
      process.last_change, alive ? SaturatingSub(now, process.started_at) : 0);
  return std::min(age, kMaxRunNanoseconds);
}

}  // namespace

bool IsStateFile(const Descriptor& file) {
  std::uint64_t magic = 0;
  return pread(file.get(), &magic, sizeof(magic), 0) == sizeof(magic) && magic == kRegionMagic;
}

ProcessState ReadState(const Descriptor& file) {
  if (!IsStateFile(file)) throw BadFile("it is not a state file");
  const bool locked = IsLocked(file, 0);
  const RegionPtr region = ReadRegion(file);
  const bool was_sound = Repair(*region);

  const ProcessRecord& process = region->process;
  // The lock alone does not prove that the process lives. A forked child that outlives its parent
  // still has the driver's files open, so the driver keeps the parent's address space, and with it
  // the lock. It also keeps it for a moment after any death.
  const bool alive = locked && !IsGone(process.pid, process.pid_namespace) &&
                     !IsExiting(process.pid, process.pid_namespace);
  const auto ledger = std::make_unique<Ledger>(*region, [] { return std::uint64_t{0}; });
  const JobRecord& job = region->job;
  Snapshot snapshot = ReadSnapshot(*ledger, Age(process, alive), {});
  for (DeviceSnapshot& device : snapshot.devices) {
    if (region->version == 1) device.timeline = {};
  }
  snapshot.is_legacy = region->version < kRegionVersion;
  if (snapshot.is_legacy) ReadLegacyGrowth(file, snapshot);
  for (SiteSnapshot& site : snapshot.sites) {
    // The process had no chance to see which of its descriptors it had closed.
    if (site.kind == Kind::kExported && region->ending == Ending::kTerminated) site.live = {};
  }
  if (!alive || process.pid_namespace != PidNamespace()) snapshot.pid = 0;
  return {.pid = process.pid,
          .job = {.rank = job.has_rank ? std::optional(job.rank) : std::nullopt,
                  .ranks = job.ranks,
                  .hostname = job.hostname.data()},
          .pid_namespace = process.pid_namespace,
          .command = process.command.data(),
          .group = process.group.data(),
          .alive = alive,
          .ending = alive ? Ending::kUnseen : region->ending.load(),
          .started_at = process.started_at,
          .started_on = process.started_on,
          .lacks_sites = process.is_cut_short || (!was_sound && !alive),
          .had_internal_failure = region->had_internal_failure,
          .snapshot = std::move(snapshot)};
}

std::optional<StateLabel> ReadLabel(const Descriptor& file) {
  std::uint32_t version = 0;
  ProcessRecord process{};
  if (!IsStateFile(file) ||
      pread(file.get(), &version, sizeof(version), offsetof(Region, version)) < 0 ||
      !IsKnown(version) ||
      pread(file.get(), &process, sizeof(process), offsetof(Region, process)) < 0) {
    return std::nullopt;
  }
  process.run_dir.back() = '\0';
  return StateLabel{
      static_cast<std::int64_t>(process.started_on + process.last_change / 1'000'000'000),
      process.started_at + process.last_change, process.run_dir.data()};
}

Report ReportOfState(const ProcessState& state, const LineSource& line_source,
                     const Criteria& criteria) {
  const bool is_judged = state.ending == Ending::kExited || state.ending == Ending::kTerminated;
  Report report{.pid = state.pid,
                .job = state.job,
                .command = state.command,
                .group = state.group,
                .start_time = static_cast<double>(state.started_on),
                .complete = false,
                .died = !state.alive && !is_judged,
                .at_exit = is_judged,
                .missed_calls = state.lacks_sites || state.had_internal_failure};
  if (is_judged) report.ending = state.ending == Ending::kExited ? "exited" : "terminated";
  if (!state.alive && state.pid_namespace == PidNamespace())
    report.held_by_children = FindForkedChildren(state);
  if (state.had_internal_failure)
    report.blind_spots.emplace_back("after an internal failure, some calls were missed");
  if (state.lacks_sites) {
    report.blind_spots.emplace_back(
        "the state file ran out of room or is damaged, so call sites may be missing");
  }
  return BuildReport(std::move(report), state.snapshot, is_judged ? criteria : Criteria{},
                     line_source);
}

}  // namespace cumemshim

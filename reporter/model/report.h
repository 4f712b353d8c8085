// A Report holds all that is known about one process, as plain data. BuildReport fills it in, every
// format is written from it, and JSON is read back into it. docs/report.md describes the fields for
// users.
//
// Categories are strings rather than enums, so that a report from a newer version, with categories
// that this one does not know, still opens.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pool/model/figures.h"
#include "reporter/io/job.h"

namespace cumemshim {

inline constexpr int kReportSchema = 1;

// A retained finding of this kind stands for all the idle memory in a framework's segments.
inline constexpr const char* kFrameworkCache = "framework_cache";

// A StackFrame is one frame with its names resolved. A field that is not known is empty or zero.
struct StackFrame {
  std::string function;
  std::string file;
  std::uint64_t line = 0;
  std::string module;
  std::uint64_t offset = 0;

  // A Python frame has this in place of a module.
  static constexpr const char* kPython = "<python>";
  bool IsPython() const { return module == kPython; }
};

// An Origin says where a CUDA call came from.
struct Origin {
  // This is the CUDA function that was called. The frames inside it are left out of the stack.
  std::string call;
  // This is the library or allocator that made the call. It is empty if the program itself did.
  std::string owner;
  // The innermost frame comes first.
  std::vector<StackFrame> stack;
  // This is the index of the innermost frame that is the user's own code.
  std::optional<std::size_t> user_frame;
};

// A FindingPart is the share of a finding that has one whole stack.
struct FindingPart {
  Bytes bytes = 0;
  std::uint64_t count = 0;
  Origin origin;
};

// A Finding is the memory or the objects that one call site holds.
struct Finding {
  std::string id;
  std::string kind;
  int device = 0;
  Bytes bytes = 0;
  std::uint64_t count = 0;
  // This part of `count` was never freed, but went away when its context was destroyed.
  std::uint64_t abandoned_count = 0;
  // This counts all that the site ever made, whether freed since or not.
  std::uint64_t created = 0;
  // For retained memory this says why it is no leak: "cache", "tensor", "library_state" or
  // "few_objects". For a leak it is empty, or "static_initialisation" if the leak may be only
  // apparent.
  std::string reason;
  // The stack has only the frames that all the blocks share. If they differ in others, as the
  // tensors of one line do, the largest parts have the whole stacks.
  Origin origin;
  std::vector<FindingPart> parts;

  // The rest is set only for a leak. The reference is "none" if any block is lost, "global" or
  // "stack" if the program still pointed to them all, and otherwise "unknown".
  std::string reference;
  std::string referenced_by;
  Bytes lost_bytes = 0;
  std::uint64_t lost_count = 0;
  bool survived_reset = false;

  bool IsReferenced() const { return reference == "global" || reference == "stack"; }
  // Returns 0 for a lost leak, 1 for one that may be lost, and 2 for one that is not.
  int Urgency() const { return reference == "none" ? 0 : IsReferenced() ? 2 : 1; }
};

// A GrowthFinding is a site whose holdings keep rising. Objects have a rate by count and memory has
// a rate in bytes; the other rate is zero.
struct GrowthFinding : Finding {
  double bytes_per_second = 0;
  double count_per_second = 0;
  // This is the time until the GPU's budget or capacity is reached, at the combined rate of all its
  // growing sites.
  std::optional<double> seconds_left;
  // These say what keeps the tensors alive in Python, as a Keeper does. They may be empty.
  std::string kept_as;
  std::string kept_by;
};

// A HolderFinding is a site whose live blocks keep idle memory from being given back.
struct HolderFinding : Finding {
  // This is the site's share of the trapped bytes. It is known only for tensors.
  Bytes traps = 0;
};

// A HiddenFinding is memory that the driver took for itself during the calls of one site.
struct HiddenFinding : Finding {
  // This names the row of the breakdown that counts the memory.
  std::string row;
  std::string kernel;
  Bytes bytes_per_thread = 0;
  std::uint64_t idle_contexts = 0;
};

// A SpillFinding is a site whose blocks went to host RAM. Its bytes are the most that were there.
struct SpillFinding : Finding {
  double seconds = 0;  // Some were there for this long.
};

// A StallFinding is the host time that one site spent in allocation or free calls.
struct StallFinding : Finding {
  std::uint64_t calls = 0;
  double seconds = 0;
  double slowest_seconds = 0;
  std::uint64_t waiting_calls = 0;
  double waiting_seconds = 0;
  bool churn = false;
};

// A SiteChange compares one site in two runs. The inherited figures are those of the later run.
struct SiteChange : Finding {
  Bytes bytes_before = 0;
  std::uint64_t count_before = 0;
};

// A PeakChange compares one peak in two runs.
struct PeakChange {
  std::string figure;  // The figure is "in_use", "pinned" or "managed".
  std::optional<int> device;
  Bytes before = 0;
  Bytes after = 0;
  Bytes allowed = 0;

  bool Exceeds() const { return after > allowed; }
};

struct BaselineReport {
  std::string path;
  std::vector<PeakChange> peaks;
  // These are the holders of those peaks that hold more than before, with the largest rise first.
  std::vector<SiteChange> grew;
};

// A SuppressionReport is one line of the suppressions file, with the number of findings that it
// matched.
struct SuppressionReport {
  std::uint64_t line = 0;
  std::string text;
  std::uint64_t matches = 0;
};

// A PoolReport describes the pool mode, which is the CUMEMSHIM_POOL setting.
struct PoolReport {
  std::string mode;  // The mode is empty if it is not known.
  // In track mode, these estimate how many allocations a slab cache could have served, and how much
  // time that would save.
  std::uint64_t reusable_allocations = 0;
  double saving_seconds = 0;
  // In track mode, deferring frees would save up to this much more, at these sites.
  double deferring_seconds = 0;
  std::vector<StallFinding> deferrable;
  Level pending;  // This memory has been freed, and the GPU may not have finished with it.
};

// An OwnerTotal adds up what one library or allocator holds.
struct OwnerTotal {
  std::string owner;
  Bytes bytes = 0;
  std::uint64_t blocks = 0;
  std::uint64_t objects = 0;
  Bytes hidden_bytes = 0;
};

// An AuditReport compares CUPTI's list of allocations with the ledger's.
struct AuditReport {
  std::string problem;  // This says why the audit did not run, and is empty if it did.
  std::uint64_t agreed = 0;
  std::uint64_t missed = 0;  // Only CUPTI saw these.
  Bytes missed_bytes = 0;
  std::uint64_t unconfirmed = 0;  // Only the ledger saw these.
  Bytes memory = 0;               // This is the RAM that starting CUPTI took.
};

// Roles splits PyTorch's tensors by what they are for. The first five figures add up to them all.
struct Roles {
  Bytes parameters = 0;
  Bytes gradients = 0;
  Bytes optimizer = 0;
  Bytes activations = 0;
  Bytes other = 0;
  Bytes kv_cache = 0;  // This is part of `other`.

  Bytes Known() const { return parameters + gradients + optimizer + activations + kv_cache; }
};

// A ModuleReport gives what one of PyTorch's modules holds with all those inside it. In a group it
// gives the sum over `count` modules whose names differ only in numbers, which are written as "*".
struct ModuleReport {
  std::string name;
  std::string type;
  std::uint64_t count = 1;
  Bytes bytes = 0;
  Bytes activations = 0;  // The rest of the bytes are parameters and buffers.
};

// Both lists have the largest first. No byte is in two groups.
struct Modules {
  std::vector<ModuleReport> each;
  std::vector<ModuleReport> groups;
};

// A TensorReport describes one live tensor that Python has an object for.
struct TensorReport {
  Bytes bytes = 0;
  std::string shape;
  std::string type;
};

// A FrameworkReport gives a framework's memory as the framework itself counts it.
struct FrameworkReport {
  Bytes allocated = 0;
  Bytes reserved = 0;
  std::optional<Bytes> peak_allocated;
  std::optional<Bytes> peak_reserved;
  // This is its part of the framework cache in the GPU's `at_peak`.
  Bytes cache_at_peak = 0;
  // The rest is set only for PyTorch.
  std::optional<Roles> roles;
  std::optional<Roles> roles_at_peak;
  Modules modules_at_peak;
  std::vector<TensorReport> largest_tensors;
};

// GgmlBuffers adds up ggml's buffers on one GPU. They are ordinary blocks, and count as in use.
struct GgmlBuffers {
  Bytes weights = 0;
  Bytes kv_cache = 0;
  Bytes compute = 0;
  Bytes other = 0;

  Bytes Total() const { return weights + kv_cache + compute + other; }
};

struct GgmlReport {
  GgmlBuffers now;
  GgmlBuffers at_peak;
};

struct Frameworks {
  // They are in the order of the enum Framework.
  std::array<std::optional<FrameworkReport>, kFrameworkCount> sub_allocators;
  std::optional<GgmlReport> ggml;

  std::optional<FrameworkReport>& operator[](Framework which) {
    return sub_allocators[Index(which)];
  }
  const std::optional<FrameworkReport>& operator[](Framework which) const {
    return sub_allocators[Index(which)];
  }
  bool SeesTensors() const {
    return std::any_of(sub_allocators.begin(), sub_allocators.end(),
                       [](const auto& framework) { return framework.has_value(); });
  }
};

// A HolderOverTime is a site with what it held in each step. Its bytes are the most of those.
struct HolderOverTime : Finding {
  std::vector<Bytes> series;
};

// HoldersOverTime says who held a GPU's memory in use at the fullest moment of each step of the
// run.
struct HoldersOverTime {
  double step_seconds = 0;
  std::vector<Bytes> total;
  std::vector<HolderOverTime> sites;  // Only the largest are here.
  std::vector<Roles> roles;           // It is empty without PyTorch.
};

struct DeviceReport {
  int index = 0;
  std::string uuid;
  std::string name;
  bool integrated = false;
  Bytes total = 0;
  std::optional<Bytes> budget;
  std::string committed_source;
  std::string fallback_reason;
  std::string driver_stack;
  // If this is set, `now` is from just before the last context was destroyed.
  bool before_teardown = false;
  Breakdown now;
  Breakdown at_peak;
  Peaks peak;
  Frameworks frameworks;
  Timeline timeline;
  std::optional<HoldersOverTime> holders_over_time;
  Spill spill;
  std::optional<Bytes> needed;  // Under this budget nothing would have spilled.
  Reclaimed reclaimed;
};

// An OccupantReport is a live block inside a chunk. The id is that of its site's finding.
struct OccupantReport {
  Bytes offset = 0;
  Bytes bytes = 0;
  std::string id;
};

// A chunk is a range of memory that its allocator can give back only whole. The report lists those
// that are partly in use.
struct ChunkReport {
  Bytes bytes = 0;
  Bytes free = 0;
  std::vector<OccupantReport> blocks;
};

// An AllocatorReport splits one allocator's reserved memory into what is in use, what a trim would
// release, and what is trapped beside live blocks.
struct AllocatorReport {
  std::string allocator;
  int device = 0;
  Bytes reserved = 0;
  Bytes in_use = 0;
  Bytes releasable = 0;
  Bytes trapped = 0;
  Bytes largest_free = 0;
  Bytes rounding = 0;
  bool estimated = false;
  std::vector<HolderFinding> held_by;
  std::vector<ChunkReport> map;
  Bytes release_threshold = 0;
  std::optional<Origin> created_at;
  std::optional<Origin> threshold_set_at;
};

// A SystemReport describes the machine's RAM. A figure that could not be read is null, and `gaps`
// names it.
struct SystemReport {
  std::optional<Bytes> total;
  std::optional<Bytes> available;  // This takes any cgroup limit into account.
  std::optional<Bytes> lowest_available;
  // The six figures from here to `machine_available` add up to the total.
  Bytes process_gpu = 0;
  std::optional<Bytes> process_cpu;
  // This also includes any of the other five that could not be read separately.
  std::optional<Bytes> others;
  std::optional<Bytes> driver_pool;
  Bytes cma_free = 0;
  std::optional<Bytes> machine_available;

  std::optional<Bytes> file_cache;
  std::optional<Bytes> other_drivers;  // This part of `others` appears in no line of /proc/meminfo.
  bool driver_pool_estimated = false;
  std::optional<Bytes> swap;
  Bytes zram = 0;
  std::optional<Bytes> cgroup_limit;
  std::optional<bool> gpu_in_rss;
  std::optional<bool> gpu_in_cgroup;
  Bytes floor = 0;
  std::vector<std::string> gaps;
};

struct OtherProcess {
  std::int64_t pid = 0;
  std::string name;
  Bytes bytes = 0;
  bool idle = false;  // An idle process has a context that has never done any work.
};

struct OtherProcesses {
  Bytes bytes = 0;
  std::uint64_t count = 0;  // This counts only the processes that could be identified.
  Bytes idle_bytes = 0;
  std::uint64_t idle_count = 0;
  std::vector<OtherProcess> largest;
};

// A RemedyReport is something that the user can do, with the most memory that it would free.
struct RemedyReport {
  std::string action;
  Bytes bytes = 0;
};

// A BatchReport estimates what a whole step of PyTorch's would have needed at an OOM.
struct BatchReport {
  Bytes room = 0;    // Tensors can have this much.
  Bytes fixed = 0;   // This much is needed for a batch of any size.
  Bytes scales = 0;  // This much is in proportion to the batch.
  Bytes logits = 0;  // This part of it is for a language model's logits and their gradients.
  // The fixed part has room for the state of an optimizer such as Adam that is yet to be made.
  bool assumes_adam = false;

  // Returns the share of this batch that would fit, which is 0 if none would.
  double Share() const {
    return scales == 0
               ? 0
               : static_cast<double>(SaturatingSub(room, fixed)) / static_cast<double>(scales);
  }
};

// An OomContextReport says who held the memory at the moment of a warning or an OOM.
struct OomContextReport {
  Breakdown breakdown;
  Bytes managed = 0;
  Bytes sufficient_budget = 0;
  std::vector<Finding> holders;
  // With this, the holders add up to the memory in use, the driver's own and the managed memory.
  Bytes other_holders = 0;
  OtherProcesses others;
  std::vector<RemedyReport> remedies;
  std::optional<SystemReport> system;
  // This says whose the framework cache is. It is empty if several frameworks have a part in it.
  std::string cache_owner = "PyTorch";
  std::optional<Roles> roles;
  Modules modules;
  std::optional<BatchReport> batch;
  std::optional<GgmlBuffers> ggml;
  // This is "reclaim" or "spill" if that was off and would have saved the request.
  std::string would_survive_with;
  // This allocator had enough idle memory, but reclaiming has no way to get it back.
  std::string cannot_reclaim_from;
};

// An EventReport is a warning, an out-of-memory error or a bad free. Repeats from one site share an
// entry, and `count` says how many there were.
struct EventReport {
  std::string type;
  std::string cause;
  int device = 0;
  Bytes requested = 0;
  Bytes committed = 0;
  Bytes limit = 0;
  double seconds = 0;
  std::uint64_t count = 1;
  Origin origin;
  Bytes trapped = 0;
  std::string bad_free_reason;
  // This is the origin of the block that was badly freed, or of the blocks that trap memory.
  std::optional<Origin> block;
  std::optional<Origin> earlier_free;
  std::string need;
  std::string limited_by;
  Bytes by_group = 0;  // The group's other members hold this part of `committed`.
  Bytes shortfall = 0;
  Bytes floor = 0;
  bool recovered = false;
  std::optional<OomContextReport> oom_context;
  // This says that the OOM context was printed when the event happened. It is not stored in JSON.
  bool oom_context_logged = false;
};

struct EventCounts {
  std::uint64_t warnings = 0;
  std::uint64_t ooms = 0;
  std::uint64_t bad_frees = 0;
};

struct HostReport {
  Level pinned;
  Level managed;
  std::optional<Bytes> budget;
  Bytes pinned_rounding = 0;  // PyTorch's rounding of sizes added this much to the pinned peak.
};

struct Report {
  std::int64_t pid = 0;
  Job job;
  std::string command;
  std::string group;
  double seconds = 0;
  // The report's times count from this moment, in seconds since 1970. A state file gives it only to
  // the second.
  std::optional<double> start_time;
  bool complete = true;  // This is false if the report was read from a state file.
  bool died = false;     // The process ended without writing a report of its own.
  // If this is false, the program had not finished, and `leaks` lists only what was live.
  bool at_exit = true;
  // This is "exited" or "terminated" for a process that ended so without running its exit handlers.
  std::string ending;
  std::optional<std::int64_t> exit_status;  // This is what the program itself gave to exit.
  // These forked children keep the memory of a process that has ended.
  std::vector<OtherProcess> held_by_children;
  // This says that the report is about to be printed below the process's own messages, and need not
  // repeat them. It is not stored in JSON.
  bool follows_log = false;
  // These lines could not be written to stderr when they were due.
  std::vector<std::string> unwritten_messages;
  std::string verdict;
  std::vector<std::string> gates;  // These are the gates that the user turned on.
  std::vector<std::string> failed_gates;
  // Each of these sentences names something that the shim knows it could not see.
  std::vector<std::string> blind_spots;
  // This says that one of the blind spots may hide CUDA calls, which fails a run that has any gate.
  // It is not stored in JSON.
  bool missed_calls = false;
  // The shim puts each GPU's here, and BuildReport moves them to PyTorch's figures.
  std::map<int, std::vector<TensorReport>> largest_tensors;

  std::vector<DeviceReport> devices;
  HostReport host;
  std::optional<SystemReport> system;
  Level imported;
  Level address_space;
  std::vector<Finding> leaks;
  std::vector<Finding> retained;
  std::vector<Finding> peak_holders;
  std::vector<Finding> host_peak_holders;
  std::vector<Finding> suppressed;  // The reason of each is the line that matched it.
  std::vector<SuppressionReport> suppressions;
  std::optional<BaselineReport> baseline;
  std::vector<GrowthFinding> growth;
  std::vector<GrowthFinding> trends;  // These are too weak to be sure of, and trip no gate.
  std::vector<SpillFinding> spills;
  std::vector<HiddenFinding> hidden;
  std::vector<Finding> objects;
  std::vector<OwnerTotal> owners;
  std::vector<StallFinding> stalls;
  PoolReport pool;
  std::vector<ScopeFigures> scopes;  // The scope with the highest peak comes first.
  std::vector<AllocatorReport> fragmentation;
  std::vector<AllocatorReport> fragmentation_at_oom;  // This is from the latest OOM.
  std::vector<EventReport> events;
  EventCounts event_counts;
  std::optional<AuditReport> audit;
  Bytes shim_memory = 0;
};

template <typename Entry>
Bytes TotalBytes(const std::vector<Entry>& findings) {
  Bytes total = 0;
  for (const Finding& finding : findings) total += finding.bytes;
  return total;
}

// Returns the id without its suffix, such as "-2". The sites in one function that are reached
// through the same callers share it.
inline std::string FamilyOf(const Finding& finding) {
  return finding.id.substr(0, finding.id.find('-'));
}

}  // namespace cumemshim

#include "shim/entry/startup.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <stdexcept>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "reporter/state/liveness.h"
#include "reporter/state/state_folder.h"
#include "shim/entry/lifecycle.h"
#include "shim/frameworks/census.h"
#include "shim/frameworks/cupy.h"
#include "shim/frameworks/matched_allocator.h"
#include "shim/frameworks/pytorch.h"
#include "shim/frameworks/pytorch_allocator.h"
#include "shim/frameworks/xla.h"
#include "shim/intercept/external_memory.h"
#include "shim/os/guard.h"
#include "shim/os/heap.h"
#include "shim/os/host_process.h"
#include "shim/os/large_stack.h"
#include "shim/os/log.h"
#include "shim/reporting/alerts.h"
#include "shim/reporting/monitor.h"
#include "shim/stacks/python/shutdown.h"

namespace cumemshim {
namespace {

// A Shim with the progress of its start-up, which any thread that calls cuInit may advance.
struct Startup {
  explicit Startup(Region& region) : shim(region) {}

  Shim shim;
  Mutex mutex;
  bool has_settings ABSL_GUARDED_BY(mutex) = false;
  // A step that has thrown is not tried again, since it may have been left half done.
  bool has_opened_ledger ABSL_GUARDED_BY(mutex) = false;
  bool has_added_gpus ABSL_GUARDED_BY(mutex) = false;
  // This many threads are starting CUDA. Its own requests meanwhile are no sign of a camera.
  std::atomic<int> starting_cuda = 0;
  std::atomic<bool> has_considered_camera = false;
};

constinit std::atomic<Startup*> the_startup = nullptr;
constinit std::atomic<bool> is_child_of_cuda_process = false;

Region& MapRegion() {
  void* const memory = mmap(nullptr, sizeof(Region), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  // The tables are sparse, and huge pages would make each of them resident.
  madvise(memory, sizeof(Region), MADV_NOHUGEPAGE);
  return FormatRegion(memory);
}

Startup* GetOrCreateStartup() {
  Startup* startup = the_startup.load(std::memory_order_acquire);
  if (startup != nullptr || is_child_of_cuda_process) return startup;
  // Threads race to get here without a lock, so that none is left held if one of them forks.
  Guard([&] {
    const NoCancellation no_cancellation;
    JoinProcess();
    MapHeapReserve();
    Region& region = MapRegion();
    auto made = std::make_unique<Startup>(region);
    made->shim.kernel_ledger.SetWarningListener(&WarningAnnouncer());
    made->shim.kernel_ledger.SetExternalSites(&ExternalSiteFinder());
    made->shim.pool.sub_allocators().Register(Pytorch());
    for (const Framework framework : {Framework::kCupy, Framework::kXla, Framework::kOwnPool})
      made->shim.pool.sub_allocators().Register(MatchedAllocator(framework));
    SetPythonExitWork(TakeCensusAtExit);
    if (the_startup.compare_exchange_strong(startup, made.get())) {
      startup = made.release();
    } else {
      munmap(&region, sizeof(Region));
    }
  });
  return startup;
}

// This does not call exit: we are inside the runtime's start-up, and its exit handlers would wait
// for us.
[[noreturn]] void StopForBadSettings(const Settings& settings, const Lines& errors) {
  FlushHostStdout();
  for (const std::string& error : errors) Print(JoinLines({"error: " + error}));
  // `cumemshim run` is told directly, because a launcher in between may drop the status.
  AnnounceToRun(settings, "");
  _exit(kBadSettingStatus);
}

void ReadSettingsOnce(Startup& startup) {
  Shim& shim = startup.shim;
  const NoCancellation no_cancellation;
  const ScopedLock lock(startup.mutex);
  if (startup.has_settings) return;
  RunOnLargeStack([&] { shim.configuration = Configure(); });
  // Configure has printed the errors already.
  if (!shim.configuration.errors.empty()) StopForBadSettings(shim.settings(), {});
  startup.has_settings = true;
}

// Ranks of one job share a value but see different GPUs, so only matching nothing is an error.
void CheckBudgetsApply(const Settings& settings, const std::vector<GpuDescription>& gpus) {
  Lines unmatched;
  for (const BudgetRule& rule : settings.budgets) {
    bool matched = rule.gpu.empty();
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      matched |= rule.Names(static_cast<int>(i), gpus[i].info.uuid);
    }
    if (matched) continue;
    unmatched.push_back(absl::StrCat("CUMEMSHIM_BUDGET names GPU ", rule.gpu,
                                     ", which is not among the ", gpus.size(),
                                     " that this process sees; ordinals count from 0, after "
                                     "CUDA_VISIBLE_DEVICES"));
  }
  if (unmatched.empty()) return;
  if (unmatched.size() == settings.budgets.size()) StopForBadSettings(settings, unmatched);
  Log(LogLevel::kWarn, unmatched);
}

// Writes whose region this is, for whoever reads the state file.
void LabelRegion(Region& region, const Configuration& configuration) {
  ProcessRecord& process = region.process;
  process.pid = getpid();
  process.pid_namespace = PidNamespace();
  process.started_on = std::time(nullptr);
  SetText(process.command, CommandLine());
  SetText(process.group, configuration.settings.group);
  SetText(process.run_dir, configuration.settings.run_dir);
  const Job& job = configuration.job;
  region.job = {job.rank.has_value(), job.rank.value_or(0), job.ranks};
  SetText(region.job.hostname, job.hostname);
}

void OpenStateFile(StateFile& file, SiteTable& sites, const Settings& settings) {
  if (!settings.keeps_state) return;
  if (const std::string problem = file.Open(settings.state_dir); !problem.empty()) {
    Log(LogLevel::kInfo, {"no state file in " + settings.state_dir +
                          ", so no report if this process is killed: " + problem});
  }
  sites.SetBacking(&file);
}

// Returns what went wrong, or an empty string.
std::string JoinGroup(GroupFile& group, const std::string& name) {
  const std::string problem = name.empty() ? "" : group.Join(DefaultStateFolder(), name);
  if (problem.empty()) return "";
  std::string message = absl::StrCat(
      "this process has the whole budget to itself, since it could not join the group in ",
      DefaultStateFolder(), ": ", problem);
  Log(LogLevel::kWarn, {message});
  return message;
}

Bytes TotalRam(SystemFiles& files) {
  const Bytes total = files.Read().total;
  return total != kNotKnown ? total
                            : static_cast<Bytes>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

// Sets up all that depends on the machine's RAM: the budget for pinned memory, the floor and the
// bound on idle slabs.
void SetUpHostLimits(Shim& shim, bool integrated) {
  const Settings& settings = shim.settings();
  Ledger& ledger = shim.ledger();
  shim.system_files = std::make_unique<SystemFiles>(settings.system_root);
  const Bytes ram = TotalRam(*shim.system_files);
  // A size to warn at is meant for the GPUs, so RAM keeps the default share.
  const Limit warn = settings.warn.bytes == kUnlimited ? settings.warn : Settings{}.warn;
  if (settings.host_budget)
    ledger.SetHostBudget({settings.host_budget->Of(ram), warn, shim.group.Share("host")});
  shim.pool.caches().Configure(settings.pool, settings.pool_idle,
                               std::min(ram, ledger.region().host_budget));
  if (settings.defers_frees && shim.pool.caches().enabled()) shim.deferred_frees.Enable();
  ledger.WatchRam(*shim.system_files, settings.min_available ? settings.min_available->Of(ram) : 0,
                  warn, integrated);
  if (ledger.ram()->Read().limiter == Limiter::kUnknown && (integrated || settings.min_available)) {
    Log(LogLevel::kWarn,
        {settings.system_root + "/proc/meminfo is missing or incomplete: there is no warning "
                                "before RAM runs out, and no floor"});
  }
}

void SetUpOomPolicies(Shim& shim, bool integrated) {
  const Settings& settings = shim.settings();
  shim.ledger().SetOomPolicies(settings.on_oom, settings.spill_limit.value_or(Limit{.share = 0.5}));
  shim.may_spill = settings.on_oom.spill && !integrated;
  if (settings.on_oom.spill && integrated)
    Log(LogLevel::kWarn,
        {"there is nowhere to spill: this GPU's memory is the host's RAM already"});
}

void AddGpu(Shim& shim, GpuDescription gpu) {
  Ledger& ledger = shim.ledger();
  const int device = ledger.device_count();
  gpu.info.budget = shim.settings().BudgetFor(device, gpu.info.uuid, gpu.info.total);
  const bool has_budget = gpu.info.budget != kUnlimited;
  // A member of a group that has not started CUDA does not know its integrated GPU's UUID.
  const std::string share = gpu.info.integrated ? "integrated" : gpu.info.uuid;
  ledger.AddDevice(gpu.info, shim.settings().warn, has_budget ? shim.group.Share(share) : nullptr);
  shim.may_refuse |= ledger.account(device).MayRefuse();
}

// Has the decoders follow a GPU's memory, or learn more about a GPU that they follow already.
void AttachGpu(Shim& shim, int device, const GpuDescription& gpu) {
  shim.context_costs[device].Predict(gpu.kernel.resident_threads);

  const bool is_seen = shim.decoders.Attach({device, gpu.kernel});
  if (!is_seen) shim.pool.estimator().StopTrustingKernel(device);
  Log(LogLevel::kDebug,
      {absl::StrCat("GPU ", device, " is ", gpu.info.name, ", ", gpu.info.uuid,
                    "; its kernel requests are ", is_seen ? "decoded" : "not understood")});
}

// Sets up all that comes before the first GPU.
void OpenLedger(Shim& shim, bool integrated) {
  const Settings& settings = shim.settings();
  LabelRegion(shim.region, shim.configuration);
  MirrorInternalFailureTo(shim.region.had_internal_failure);
  OpenStateFile(shim.state_file, shim.ledger().sites(), settings);
  shim.group_problem = JoinGroup(shim.group, settings.group);
  SetUpHostLimits(shim, integrated);
  SetUpOomPolicies(shim, integrated);
}

// Is called once, when tracking has begun, with no lock held.
void AnnounceAndMonitor(Shim& shim, bool integrated) {
  AnnounceToRun(shim.settings(), shim.state_file.path());
  StartMonitor(shim, /*watches_ram=*/integrated || shim.settings().min_available);
}

// Is called once CUDA has started. The first thread to come does the work.
void BeginTrackingOnce(Startup& startup) {
  Shim& shim = startup.shim;
  const Settings& settings = shim.settings();
  // These come before our lock, because they take the loader's.
  const DriverApi api = DriverApi::Resolve();
  if (settings.stack_depth != 0) Interpreter::Detect(RTLD_DEFAULT);

  const NoCancellation no_cancellation;
  ScopedLock lock(startup.mutex);
  if (startup.has_added_gpus) return;
  shim.driver = DriverQueries(api);
  const std::vector<GpuDescription> gpus = shim.driver.DescribeGpus();
  if (gpus.empty()) return;
  CheckBudgetsApply(settings, gpus);
  startup.has_added_gpus = true;
  const bool integrated = std::any_of(
      gpus.begin(), gpus.end(), [](const GpuDescription& gpu) { return gpu.info.integrated; });
  const bool camera_came_first = std::exchange(startup.has_opened_ledger, true);
  if (!camera_came_first) {
    OpenLedger(shim, integrated);
  } else if (TrackingShim() != nullptr && gpus[0].info.integrated) {
    shim.ledger().RenameDevice(0, gpus[0].info);
  } else {
    throw std::runtime_error("CUDA's first GPU is not the one that the camera's frames are on");
  }
  for (int device = 0; device < static_cast<int>(gpus.size()); ++device) {
    if (!shim.ledger().HasDevice(device)) AddGpu(shim, gpus[device]);
    AttachGpu(shim, device, gpus[device]);
  }
  shim.capacity.WatchCgroups(shim.system_files->UnifiedCgroupFolders());
  tracking_shim = &shim;
  cuda_shim = &shim;
  lock.unlock();

  if (!camera_came_first) AnnounceAndMonitor(shim, integrated);
  if (settings.cupti) shim.audit.Start();
}

CUresult StartCuda(const Call& call) {
  Startup* const startup = GetOrCreateStartup();
  if (startup == nullptr) return call.forward();
  ++startup->starting_cuda;
  const absl::Cleanup done = [&] { --startup->starting_cuda; };
  Guard([&] { ReadSettingsOnce(*startup); });
  const CUresult result = call.forward();
  if (result == CUDA_SUCCESS) Guard([&] { BeginTrackingOnce(*startup); });
  return result;
}

// Returns whether tracking can begin without CUDA. nvgpu is the driver of the integrated GPUs whose
// memory comes from nvmap. Which GPU has a UUID is known only to CUDA.
bool CanStartWithoutCuda(const Settings& settings) {
  return access((settings.system_root + "/sys/module/nvgpu").c_str(), F_OK) == 0 &&
         std::none_of(settings.budgets.begin(), settings.budgets.end(),
                      [](const BudgetRule& rule) { return rule.gpu.starts_with("gpu-"); });
}

void BeginTrackingWithoutCuda(Startup& startup) {
  Shim& shim = startup.shim;
  if (shim.settings().stack_depth != 0) Interpreter::Detect(RTLD_DEFAULT);
  const NoCancellation no_cancellation;
  ScopedLock lock(startup.mutex);
  if (std::exchange(startup.has_opened_ledger, true)) return;
  OpenLedger(shim, /*integrated=*/true);
  const GpuDescription gpu{
      .info = {.name = "integrated GPU", .integrated = true, .total = TotalRam(*shim.system_files)},
      .kernel = {.integrated = true}};
  AddGpu(shim, gpu);
  shim.ledger().account(0).SetStack(DriverStack::kNvmap);
  AttachGpu(shim, 0, gpu);
  tracking_shim = &shim;
  lock.unlock();
  AnnounceAndMonitor(shim, /*integrated=*/true);
}

}  // namespace

Shim* GetOrCreateShim() {
  Startup* const startup = GetOrCreateStartup();
  return startup != nullptr ? &startup->shim : nullptr;
}

CUresult Init(const Call& call) {
  if (InBookkeeping()) return call.forward();
  const CUresult result = CudaShim() == nullptr ? StartCuda(call) : call.forward();
  // Each framework makes this call for itself, before it has a pool.
  if (const Shim* const shim = CudaShim();
      shim != nullptr && shim->settings().SeesInsideFrameworks()) {
    Guard([] {
      const NoCancellation no_cancellation;
      HookXlaOnce();
      HookPytorchOnce();
      SayIfCupyIsUnrecognised();
    });
  }
  return result;
}

void StartLate() {
  if (InBookkeeping()) return;
  Guard([] {
    Startup* const startup = DriverHasStarted() ? GetOrCreateStartup() : nullptr;
    if (startup == nullptr) return;
    ReadSettingsOnce(*startup);
    BeginTrackingOnce(*startup);
  });
}

void StartForCamera() {
  Startup* const startup = the_startup.load(std::memory_order_acquire);
  if (startup == nullptr || startup->starting_cuda != 0 || startup->has_considered_camera ||
      !HasCameraLibrary() || startup->has_considered_camera.exchange(true))
    return;
  // The settings are not fixed by this look, so a program that is not tracked yet can still change
  // them before it starts CUDA.
  RunOnLargeStack([&] {
    if (!CanStartWithoutCuda(PeekAtSettings())) return;
    ReadSettingsOnce(*startup);
    BeginTrackingWithoutCuda(*startup);
  });
}

void ForgetParentsShim() {
  the_startup = nullptr;
  tracking_shim = nullptr;
  if (cuda_shim.exchange(nullptr) != nullptr) is_child_of_cuda_process = true;
}

}  // namespace cumemshim

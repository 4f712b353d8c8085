#include "shim/kernel/kernel_monitor.h"

#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "reporter/report_file.h"

namespace cumemshim {
namespace {

int InstalledDriverVersion() {
  std::string text;
  if (ReadFile("/sys/module/nvidia/version", kKiB, text)) return std::atoi(text.c_str());
  // "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.95.05  Tue ..."
  ReadFile("/proc/driver/nvidia/version", kKiB, text);
  const std::size_t dot = text.find('.');
  return dot == std::string::npos ? 0 : std::atoi(text.c_str() + text.rfind(' ', dot) + 1);
}

// Nothing in a request marks local memory but its size: a stack for every resident thread, in
// steps of 16 bytes. Small sizes are left out because blocks of code can match them by chance.
bool IsLocalMemory(Bytes size, const GpuIdentity& gpu) {
  const Bytes step = 16 * gpu.resident_threads;
  return step != 0 && size % step == 0 && size >= 16 * step;
}

Purpose Classify(const RmRequest& request, const CallMarker& call, bool is_local) {
  if (call.restores_local_memory && call.lost_local_memory && is_local)
    return call.lost_local_memory->purpose;
  if (call.allocates || call.creates_context) return call.purpose;
  if (request.is_for_pool() && call.purpose == Purpose::kObjects) return Purpose::kGraphs;
  return is_local ? Purpose::kLocalMemory : call.purpose;
}

bool IsResizing(const RmObjects::Node& freed, const CallMarker& call) {
  return freed.is_local_memory && freed.commitment.device == call.guarded_device &&
         !call.ends_context;
}

// For a request that the kernel itself turned down.
Need UnmetNeed(Purpose purpose, const CallMarker& call) {
  if (call.allocates) return Need::kAllocation;
  if (call.creates_context) return Need::kContext;
  if (purpose == Purpose::kGraphs) return Need::kGraph;
  return purpose == Purpose::kLocalMemory ? Need::kLocalMemory : Need::kDriver;
}

// Anything but kDriver survives a refusal. Elsewhere one can break the process for good.
Need RefusableNeed(const RmRequest& request, const CallMarker& call, int device,
                   bool is_local_memory) {
  if (call.restores_local_memory) return Need::kDriver;
  if (call.allocates) return Need::kAllocation;
  if (call.guarded_device != device || call.creates_context) return Need::kDriver;
  if (is_local_memory && call.lost_local_memory) return Need::kLocalMemory;
  const bool is_heap = call.heap_size != 0 && request.size() - call.heap_size <= kDriverBlock;
  return is_heap ? Need::kDeviceHeap : Need::kDriver;
}

}  // namespace

KernelMonitor::KernelMonitor(Ledger& ledger)
    : ledger_(ledger), driver_version_(InstalledDriverVersion()) {}

bool KernelMonitor::Attach(int device, const GpuIdentity& identity) {
  const std::lock_guard lock(mutex_);
  gpus_.push_back({device, identity});
  // What the process took before CUDA started, through Vulkan or OpenGL for instance.
  for (auto& [object, node] : objects_) {
    if (!node.is_memory || node.is_charged || AddressOf(node.device_instance) != identity.pci) {
      continue;
    }
    node.is_charged = true;
    node.commitment.device = device;
    ledger_.Commit(0, node.commitment);
  }
  for (const auto& [instance, gpu_id] : gpu_id_of_instance_) {
    if (AddressOf(instance) == identity.pci) return true;
  }
  return false;
}

bool KernelMonitor::UnderstandsDriver(const RmRequest& request) {
  // These two come before anything that could show the version, and have never changed.
  if (request.type() == RmRequest::Type::kVersion || request.type() == RmRequest::Type::kCardInfo) {
    return true;
  }
  if (driver_version_ == 0 && request.proves_known_layout()) driver_version_ = kOldestDriver;
  return driver_version_ >= kOldestDriver && driver_version_ <= kNewestDriver;
}

bool KernelMonitor::Watch(RmRequest& request, CallMarker& call, Forward forward) {
  if (!UnderstandsDriver(request)) {
    forward();
  } else if (request.type() == RmRequest::Type::kNewVideoMemory) {
    return Allocate(request, call, forward);
  } else if (request.type() == RmRequest::Type::kFree) {
    Free(request, call, forward);
  } else if (forward() && request.Succeeded()) {
    Learn(request);
  }
  return true;
}

void KernelMonitor::Learn(const RmRequest& request) {
  const std::lock_guard lock(mutex_);
  switch (request.type()) {
    case RmRequest::Type::kVersion:
      driver_version_ = request.DriverVersion().value_or(driver_version_);
      break;
    case RmRequest::Type::kCardInfo:
      for (const auto& [gpu_id, address] : request.Cards()) address_of_gpu_id_[gpu_id] = address;
      break;
    case RmRequest::Type::kDeviceInstance:
      gpu_id_of_instance_[request.DeviceInstance()] = request.GpuId();
      break;
    case RmRequest::Type::kNewClient:
      // Closing its file frees a client unseen; the name coming up again shows that it has gone.
      Release(objects_.Remove(request.object()));
      objects_.Add(request.object(), {});
      break;
    case RmRequest::Type::kNewDevice:
      objects_.Add(request.object(), {request.parent().client, request.DeviceInstance()});
      break;
    case RmRequest::Type::kNewSubdevice:
      if (const auto instance = objects_.DeviceInstanceOf(request.parent())) {
        objects_.Add(request.object(), {request.parent().handle, *instance});
      }
      break;
    default:
      break;
  }
}

std::optional<Bytes> KernelMonitor::Admit(Bytes bytes, Need need, int device, CallMarker& call) {
  const Bytes covered = call.TakeHeld(device, bytes);
  const Admission admission =
      ledger_.account(device).Admit(bytes - covered, need != Need::kDriver && covered < bytes);
  NoteAdmission(call, ledger_, device, need, bytes - covered, admission);
  if (!admission.refused) return covered + admission.held;
  if (covered != 0) call.holds.push_back({device, covered});
  return std::nullopt;
}

bool KernelMonitor::Allocate(RmRequest& request, CallMarker& call, Forward forward) {
  std::unique_lock lock(mutex_);
  const std::optional<std::uint32_t> instance = objects_.DeviceInstanceOf(request.parent());
  const std::optional<Gpu> gpu = instance ? GpuOf(*instance) : std::nullopt;
  lock.unlock();

  RmObjects::Node node{request.parent().handle, instance.value_or(0), /*is_memory=*/true};
  Commitment& commitment = node.commitment;
  const Bytes rounded = RoundUp(request.size(), kDriverBlock);
  Bytes held = 0;
  if (gpu && ledger_.account(gpu->device).TrustsKernel()) {
    const bool is_local = IsLocalMemory(request.size(), gpu->identity);
    const Purpose purpose = Classify(request, call, is_local);
    node.is_local_memory = is_local && !IsReserved(purpose);
    const std::optional<Bytes> admitted =
        Admit(rounded, RefusableNeed(request, call, gpu->device, node.is_local_memory), gpu->device,
              call);
    if (!admitted) {
      request.Refuse();
      return false;
    }
    held = *admitted;
    node.is_charged = true;
    commitment = {gpu->device, purpose, call.pool};
  }
  const absl::Cleanup settle = [&] {
    if (node.is_charged) ledger_.Commit(held, commitment);
  };

  if (!forward()) return true;
  if (request.RanOutOfMemory()) {
    call.denial = {UnmetNeed(commitment.purpose, call), rounded, {Limiter::kDevice}};
  }
  if (!request.Succeeded() || !instance) return true;
  commitment.size = request.size();
  call.granted += commitment.size;
  const std::optional<Commitment> replaced =
      node.is_local_memory ? std::exchange(call.lost_local_memory, std::nullopt) : std::nullopt;
  const SiteId site = replaced && call.restores_local_memory ? replaced->site : SiteId::kUnknown;

  lock.lock();
  // A handle that is given out again was freed in some way that we did not see.
  Release(objects_.Remove(request.object()));
  objects_.Add(request.object(), node);
  if (node.is_charged && !IsReserved(commitment.purpose)) {
    call.hidden.push_back({request.object(), commitment.purpose, commitment.device, site});
  }
  return true;
}

void KernelMonitor::Attribute(const HiddenObject& hidden, SiteId site) {
  const std::lock_guard lock(mutex_);
  // The object may have been freed since, and its handle given to another.
  RmObjects::Node* const node = objects_.Find(hidden.object);
  if (node != nullptr && node->is_charged && node->commitment.purpose == hidden.purpose &&
      node->commitment.site == SiteId::kUnknown) {
    ledger_.Attribute(node->commitment, site);
  }
}

void KernelMonitor::Free(const RmRequest& request, CallMarker& call, Forward forward) {
  // The handle goes first, since another thread may be given it at once. The bytes go last, so
  // that the budget never lends out what the kernel still holds.
  std::unique_lock lock(mutex_);
  const RmObjects::Removed removed = objects_.Remove(request.object());
  lock.unlock();
  if (forward() && request.Succeeded()) {
    if (removed.size() != 1 || !IsResizing(removed[0].second, call))
      return Release(removed, call.ends_context);
    // Its bytes are kept from other threads, so that it can be put back.
    const Commitment& old = call.lost_local_memory.emplace(removed[0].second.commitment);
    call.holds.push_back({old.device, old.size});
    ledger_.Release(old, /*with_context=*/false, /*hold=*/true);
    return;
  }
  lock.lock();
  for (const auto& [object, node] : removed) objects_.Add(object, node);
}

void KernelMonitor::Release(const RmObjects::Removed& removed, bool with_context) {
  for (const auto& [object, node] : removed) {
    if (node.is_charged) ledger_.Release(node.commitment, with_context);
  }
}

std::optional<PciAddress> KernelMonitor::AddressOf(std::uint32_t device_instance) const {
  const auto gpu_id = gpu_id_of_instance_.find(device_instance);
  if (gpu_id == gpu_id_of_instance_.end()) return std::nullopt;
  const auto address = address_of_gpu_id_.find(gpu_id->second);
  return address == address_of_gpu_id_.end() ? std::nullopt : std::optional(address->second);
}

std::optional<KernelMonitor::Gpu> KernelMonitor::GpuOf(std::uint32_t device_instance) const {
  const std::optional<PciAddress> address = AddressOf(device_instance);
  for (const Gpu& gpu : gpus_) {
    if (gpu.identity.pci == address) return gpu;
  }
  return std::nullopt;
}

}  // namespace cumemshim

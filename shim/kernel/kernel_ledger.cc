#include "shim/kernel/kernel_ledger.h"

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace cumemshim {
namespace {

// Nothing in a request marks local memory but its size: a stack for every resident thread, in
// steps of 16 bytes. Small sizes are left out because blocks of code can match them by chance.
bool IsLocalMemory(Bytes size, const GpuIdentity& gpu) {
  const Bytes step = 16 * gpu.resident_threads;
  return step != 0 && size % step == 0 && size >= 16 * step;
}

bool IsDeviceHeap(const MemoryRequest& request, const CallIntent& intent) {
  return intent.heap_size != 0 && !request.is_for_pool &&
         request.size - intent.heap_size <= kDriverBlock;
}

bool IsExternal(const CallIntent& intent) {
  return intent.may_be_external && IsReserved(intent.purpose);
}

// Returns which row of the report the memory belongs in.
Purpose Classify(const MemoryRequest& request, const CallMarker& call, bool is_local) {
  const CallIntent& intent = call.intent;
  if (intent.restores_local_memory && call.outcome.lost_local_memory && is_local)
    return call.outcome.lost_local_memory->purpose;
  if (intent.allocates || intent.creates_context || IsExternal(intent)) return intent.purpose;
  if (request.is_for_pool && intent.purpose == Purpose::kObjects) return Purpose::kGraphs;
  if (is_local) return Purpose::kLocalMemory;
  return intent.purpose == Purpose::kCode && IsDeviceHeap(request, intent) ? Purpose::kContext
                                                                           : intent.purpose;
}

// Returns what a request was needed for, once the kernel itself has turned it down.
Need UnmetNeed(Purpose purpose, const CallIntent& intent) {
  if (intent.allocates) return Need::kAllocation;
  if (intent.creates_context) return Need::kContext;
  if (purpose == Purpose::kGraphs) return Need::kGraph;
  return purpose == Purpose::kLocalMemory ? Need::kLocalMemory : Need::kDriver;
}

// Returns what a request is needed for if the driver survives its refusal, and otherwise kDriver.
// Refusing one of those can break the process for good.
Need RefusableNeed(const MemoryRequest& request, const CallMarker& call, int device,
                   bool is_local_memory) {
  const CallIntent& intent = call.intent;
  if (intent.restores_local_memory || !request.can_be_refused) return Need::kDriver;
  if (intent.allocates) return Need::kAllocation;
  if (intent.refusable_device != device || intent.creates_context) return Need::kDriver;
  if (is_local_memory && call.outcome.lost_local_memory) return Need::kLocalMemory;
  return IsDeviceHeap(request, intent) ? Need::kDeviceHeap : Need::kDriver;
}

}  // namespace

void KernelLedger::NoteAdmission(CallMarker& call, int device, Need need, Bytes growth,
                                 const Admission& admission) {
  const Usage& usage = admission.usage;
  KernelOutcome& outcome = call.outcome;
  call.device = device;
  if (admission.refused) outcome.denial = {need, growth, usage};
  // One call can cross two lines, and the one for RAM must not go unsaid.
  if (!admission.warn || (outcome.warning && usage.limiter != Limiter::kSystemRam)) return;
  outcome.warning = {.device = device,
                     .need = need,
                     .requested = growth,
                     .usage = usage,
                     .cause = CauseOf(ledger_.account(device), usage, usage.Shortfall(growth)),
                     .on_host = call.intent.pins_on_host || usage.limiter == Limiter::kHostBudget};
  if (listener_ != nullptr) listener_->OnWarning(*outcome.warning, call.intent.site);
}

std::optional<Bytes> KernelLedger::Admit(Bytes bytes, Need need, int device, CallMarker& call) {
  if (const CommittedAccount& account = ledger_.account(device);
      call.intent.headroom != 0 && need == Need::kAllocation &&
      SaturatingAdd(bytes, call.intent.headroom) > account.ReadLimit().Room()) {
    const Usage usage = account.HasBudget() ? account.ReadBudget() : account.ReadDevice();
    NoteAdmission(call, device, need, bytes, {.refused = true, .usage = usage});
    return std::nullopt;
  }
  const Bytes covered = call.holds.Take(device, bytes);
  const Admission admission =
      ledger_.account(device).Admit(bytes - covered, need != Need::kDriver && covered < bytes);
  NoteAdmission(call, device,
                need == Need::kDriver && IsExternal(call.intent) ? Need::kExternal : need,
                bytes - covered, admission);
  if (!admission.refused) return covered + admission.held;
  if (covered != 0) call.holds.Add(device, covered);
  return std::nullopt;
}

void KernelLedger::RecogniseExternal(const MemoryRequest& request, int device, CallIntent& intent) {
  const std::optional<ExternalSites::Found> found = external_sites_->Find(device);
  if (!found) return;
  intent.purpose = PurposeOf(Kind::kExternal);
  intent.site = found->site;
  intent.allocates = request.size >= found->min_refusable;
}

bool KernelLedger::Allocate(const MemoryRequest& request, const AttachedGpu* gpu, CallMarker& call,
                            absl::FunctionRef<KernelAnswer()> forward) {
  Memory memory;
  Commitment& commitment = memory.commitment;
  Need need = Need::kDriver;
  Bytes held = 0;
  RamAccount* ram = nullptr;
  if (gpu != nullptr && ledger_.account(gpu->device).TrustsKernel()) {
    if (call.intent.may_be_external && external_sites_ != nullptr)
      RecogniseExternal(request, gpu->device, call.intent);
    // On a small GPU many ordinary sizes pass for local memory, so there it must come in a hooked
    // call.
    const bool is_local = IsLocalMemory(request.size, gpu->identity) &&
                          !(gpu->identity.integrated && call.intent.may_be_external);
    const Purpose purpose = Classify(request, call, is_local);
    memory.is_local_memory = is_local && !IsReserved(purpose);
    need = RefusableNeed(request, call, gpu->device, memory.is_local_memory);
    const std::optional<Bytes> admitted = Admit(request.rounded, need, gpu->device, call);
    if (!admitted) return false;
    held = *admitted;
    memory.is_charged = true;
    commitment = {gpu->device, purpose, call.intent.pool};
    ram = ledger_.account(gpu->device).ram();
  }
  const absl::Cleanup settle = [&] {
    if (memory.is_charged) ledger_.Commit(held, commitment);
  };

  KernelAnswer answer;
  const auto ask = [&] { return (answer = forward()).granted != 0; };
  const bool granted =
      ram != nullptr ? ram->ObserveAllocation(request.rounded, RamAccount::Route::kKernel, ask)
                     : ask();
  if (answer.ran_out) {
    call.outcome.denial = {
        UnmetNeed(commitment.purpose, call.intent), request.rounded, {Limiter::kDevice}};
  }
  if (!granted) return true;

  commitment.size = answer.granted;
  call.outcome.granted_heap |= need == Need::kDeviceHeap;
  if (memory.is_charged && call.intent.creates_context)
    ledger_.account(commitment.device).SetStack(request.stack);
  NoteGrant(request.id, memory, call);
  return true;
}

void KernelLedger::NoteGrant(KernelMemoryId id, const Memory& memory, CallMarker& call) {
  {
    const ScopedLock lock(mutex_);
    // If the same buffer is given pages twice, the later ones replace the earlier.
    const Memory earlier = std::exchange(memories_[id], memory);
    if (earlier.is_charged) ledger_.Release(earlier.commitment);
  }
  const Commitment& commitment = memory.commitment;
  KernelOutcome& outcome = call.outcome;
  outcome.granted += commitment.size;
  const std::optional<Commitment> replaced =
      memory.is_local_memory ? std::exchange(outcome.lost_local_memory, std::nullopt)
                             : std::nullopt;
  if (memory.is_charged && IsExternal(call.intent))
    outcome.hidden.push_back(
        {id, commitment.purpose, commitment.device, call.intent.site.value_or(SiteId::kUnknown)});
  if (!memory.is_charged || IsReserved(commitment.purpose)) return;
  outcome.hidden.push_back(
      {id, commitment.purpose, commitment.device,
       replaced && call.intent.restores_local_memory ? replaced->site : SiteId::kUnknown});
}

// The bytes are credited last, so that the budget never lends out what the kernel still holds.
void KernelLedger::Free(std::span<const KernelMemoryId> ids, CallMarker& call,
                        absl::FunctionRef<bool()> forward) {
  std::vector<std::pair<KernelMemoryId, Memory>> removed;
  ScopedLock lock(mutex_);
  for (const KernelMemoryId id : ids) {
    if (const auto entry = memories_.extract(id)) removed.emplace_back(id, entry.mapped());
  }
  lock.unlock();

  const Memory* const only =
      removed.size() == 1 && removed[0].second.is_charged ? &removed[0].second : nullptr;
  RamAccount* const ram =
      only != nullptr ? ledger_.account(only->commitment.device).ram() : nullptr;
  if (!(ram != nullptr ? ram->ObserveFree(only->commitment.size, forward) : forward())) {
    lock.lock();
    memories_.insert(removed.begin(), removed.end());
    return;
  }

  const bool resizes_local_memory = only != nullptr && only->is_local_memory &&
                                    only->commitment.device == call.intent.refusable_device &&
                                    !call.intent.ends_context;
  if (resizes_local_memory) {
    // Its bytes are kept from other threads, so that it can be put back if the larger one is
    // refused.
    call.outcome.lost_local_memory = only->commitment;
    call.holds.Add(only->commitment.device, only->commitment.size);
  }
  for (const auto& [id, memory] : removed) {
    call.outcome.released += memory.commitment.size;
    if (memory.is_charged)
      ledger_.Release(memory.commitment, call.intent.ends_context, /*hold=*/resizes_local_memory);
  }
}

void KernelLedger::Forget(KernelMemoryId id) {
  const ScopedLock lock(mutex_);
  const auto entry = memories_.extract(id);
  if (entry && entry.mapped().is_charged) ledger_.Release(entry.mapped().commitment);
}

void KernelLedger::ChargeEarlier(KernelMemoryId id, int device) {
  const ScopedLock lock(mutex_);
  const auto entry = memories_.find(id);
  if (entry == memories_.end() || entry->second.is_charged) return;
  Memory& memory = entry->second;
  memory.is_charged = true;
  memory.commitment.device = device;
  ledger_.Commit(0, memory.commitment);
}

void KernelLedger::Attribute(const HiddenMemory& hidden, SiteId site) {
  const ScopedLock lock(mutex_);
  // The driver may have freed the memory again before its call returned.
  const auto entry = memories_.find(hidden.id);
  if (entry != memories_.end() && entry->second.commitment.site == SiteId::kUnknown)
    ledger_.Attribute(entry->second.commitment, site);
}

}  // namespace cumemshim

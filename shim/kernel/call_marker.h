// What joins the two boundaries. A hook says what its thread is about to do in the driver, and the
// kernel requests that the driver makes meanwhile leave their results, to be acted on when the call
// has returned. A marker belongs to one thread, so it needs no lock.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "pool/ledger/ledger.h"

namespace cumemshim {

// Names one piece of kernel memory in the KernelLedger. A number is never used twice.
enum class KernelMemoryId : std::uint64_t {};

// What the hook tells the kernel boundary before it calls the driver.
struct CallIntent {
  // The constructors of these structures keep them from being aggregates, which the compiler would
  // clear whole at every call.
  CallIntent(Purpose doing, std::optional<SiteId> at) : purpose(doing), site(at) {}

  // On an integrated GPU nothing in a request marks a graph's memory, so this is all there is to go
  // by.
  bool MayBeForGraph(Bytes size) const { return maps_graph && size % kDriverBlock == 0; }

  Purpose purpose;  // Memory that the kernel gives is counted as this, unless it shows otherwise.
  PoolId pool = PoolId::kNone;
  bool allocates = false;  // The program asked for the memory, so its request may be refused.
  bool creates_context = false;
  bool ends_context = false;
  bool maps_graph = false;
  bool pins_on_host = false;  // The call pins memory that is not among the GPU's figures.
  bool restores_local_memory = false;
  bool may_be_external = false;  // No hook is under way, so another API may be asking.
  // A warning is recorded at this site at once. With no site, that waits for the call to return.
  std::optional<SiteId> site;
  // On this GPU, growth of local memory and a device heap of `heap_size` bytes may be refused.
  int refusable_device = -1;
  Bytes heap_size = 0;
  // An allocation is refused unless it leaves this much of the limit free.
  Bytes headroom = 0;
};

// Memory that the driver took for itself, or that another API took, waiting for its call site.
struct HiddenMemory {
  KernelMemoryId id{};
  Purpose purpose = Purpose::kUnattributed;
  int device = 0;
  SiteId site = SiteId::kUnknown;  // It is known already for external or restored memory.
};

// A request that was turned down. The driver may still recover, so the call's result decides
// whether it is an OOM.
struct Denial {
  Need need = Need::kAllocation;
  Bytes bytes = 0;
  Usage usage;
  bool before_driver = false;  // The call was not forwarded.

  // Returns whether it was our budget or floor for GPU memory that refused, and not the kernel.
  bool IsOursOnGpu() const {
    return usage.limiter == Limiter::kBudget || usage.limiter == Limiter::kSystemRam;
  }
};

// A request that crossed the warning line.
struct Warning {
  int device = 0;
  Need need = Need::kAllocation;
  Bytes requested = 0;
  Usage usage;
  Cause cause = Cause::kUnknown;
  bool printed = false;   // Its first line is in the log.
  bool recorded = false;  // It is in the ledger's events.
  bool on_host = false;

  Event AsEvent() const {
    return {.type = EventType::kWarning,
            .cause = cause,
            .device = device,
            .need = need,
            .requested = requested,
            .usage = usage,
            .on_host = on_host};
  }
};

// What the kernel did during the call.
struct KernelOutcome {
  KernelOutcome() {}  // NOLINT(modernize-use-equals-default): see CallIntent.

  Bytes granted = 0;
  Bytes released = 0;
  std::uint64_t nanoseconds = 0;  // The time that the kernel's requests took.
  bool granted_heap = false;
  std::vector<HiddenMemory> hidden;
  // The driver frees its block of local memory before it asks for a larger one. This is that block,
  // until it has been replaced.
  std::optional<Commitment> lost_local_memory;
  std::optional<Denial> denial;
  std::optional<Warning> warning;
};

// Bytes of the GPUs' budgets that are set aside for the rest of the call.
class BudgetHolds {
 public:
  bool empty() const { return holds_.empty(); }
  void Add(int device, Bytes bytes) { holds_.push_back({device, bytes}); }

  // Takes up to `wanted` bytes from what is held on a GPU, and returns how many it took.
  Bytes Take(int device, Bytes wanted) {
    Bytes taken = 0;
    for (Hold& hold : holds_) {
      const Bytes part = hold.device == device ? std::min(hold.bytes, wanted - taken) : 0;
      hold.bytes -= part;
      taken += part;
    }
    return taken;
  }

  // Gives what is left back to the budgets.
  [[gnu::noinline]] void End(const Ledger& ledger) {
    for (const Hold& hold : std::exchange(holds_, {})) {
      if (hold.bytes != 0) ledger.account(hold.device).EndHold(hold.bytes);
    }
  }

 private:
  struct Hold {
    int device = 0;
    Bytes bytes = 0;
  };

  std::vector<Hold> holds_;
};

struct CallMarker {
  explicit CallMarker(Purpose purpose = Purpose::kUnattributed,
                      std::optional<SiteId> site = SiteId::kUnknown)
      : intent(purpose, site) {}

  CallIntent intent;
  KernelOutcome outcome;
  // Either side may add holds, and either may be the first to learn which GPU the call concerns.
  BudgetHolds holds;
  int device = -1;
};

// The marker of the hooked call that has this thread in the driver. It is null at other times.
inline constinit thread_local CallMarker* current_call [[gnu::tls_model("initial-exec")]] = nullptr;

}  // namespace cumemshim

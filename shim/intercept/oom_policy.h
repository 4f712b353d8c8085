// An OOM policy is one way to save a call that has failed for want of memory. oom_handler.cc keeps
// the ordered list of them, and runs it on the failing thread with no lock held. A policy decides
// whether it applies, and is handed the function that does its work, so that it runs alone in a
// test.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "pool/model/event.h"
#include "shim/kernel/call_marker.h"

namespace cumemshim {

// Says which try at a call this is.
struct Attempt {
  enum class Spill { kNotYet, kNow, kFailed };

  int number = 0;  // It counts from 0.
  Spill spill = Spill::kNotYet;
};

// What the policies are told about a failure.
struct FailedRequest {
  int attempt = 0;  // It counts from 0.
  int device = 0;
  bool is_allocation = false;
  bool creates_context = false;
  bool pins_on_host = false;
  bool asked_for_spare_room = false;
  Cause cause = Cause::kUnknown;  // It is known only for failures that more room would not mend.
  std::optional<Denial> denial;
  bool can_spill = false;  // Host RAM can stand in for what it asked for, and has not been tried.
  Bytes bytes = 0;
  SiteId site = SiteId::kUnknown;
  bool is_for_cache = false;   // A caching allocator is asking, which tries again by itself.
  std::uint64_t launches = 0;  // The program has launched this many kernels.

  // Returns whether the same call could succeed once memory has been given back.
  bool MayFitAfterRelease() const {
    // A context that failed halfway fails in another way when it is tried again.
    const bool reached_driver = !denial || !denial->before_driver;
    return cause == Cause::kUnknown && !(creates_context && reached_driver);
  }
};

enum class OomAction {
  kGiveUp,      // The next policy has its turn, and after the last one the call fails.
  kRetry,       // The call is made again from the start.
  kSubstitute,  // The call is made again, and is given host RAM.
  kBounce,      // The call fails unreported, since its caller will free memory and ask again.
};

class OomPolicy {
 public:
  virtual OomAction OnOutOfMemory(const FailedRequest& request) const = 0;

 protected:
  ~OomPolicy() = default;
};

// Returns the answer of the first policy that does not give up. A policy that always claims to have
// made room must not hang the program, so none is asked after kMaxOomRetries attempts.
inline constexpr int kMaxOomRetries = 100;
OomAction ApplyOomPolicies(std::span<const OomPolicy* const> policies,
                           const FailedRequest& request);

// Gives back the slabs that our own caches keep idle. A call that asked for a slab with room to
// spare is retried in any case, since a retry asks only for what it needs.
class ReleaseSlabsPolicy final : public OomPolicy {
 public:
  // `release` is given the GPU, or nothing for pinned host memory, and returns whether anything
  // went.
  explicit ReleaseSlabsPolicy(absl::FunctionRef<bool(std::optional<int>)> release)
      : release_(release) {}
  OomAction OnOutOfMemory(const FailedRequest& request) const override;

 private:
  absl::FunctionRef<bool(std::optional<int>)> release_;
};

// Trims CUDA's pools after we have refused a call before the driver saw it. When it is the kernel
// that says no, the driver does this by itself.
class TrimPoolsPolicy final : public OomPolicy {
 public:
  // `trim` is given the GPU, and returns whether its committed memory fell.
  explicit TrimPoolsPolicy(absl::FunctionRef<bool(int)> trim) : trim_(trim) {}
  OomAction OnOutOfMemory(const FailedRequest& request) const override;

 private:
  absl::FunctionRef<bool(int)> trim_;
};

// Asks the program to free something. That is done only for allocations: around other calls the
// runtime holds its own locks, and the callback will call the runtime.
class PressureCallbackPolicy final : public OomPolicy {
 public:
  // `call_back` returns whether the program says that it has freed memory.
  explicit PressureCallbackPolicy(absl::FunctionRef<bool()> call_back) : call_back_(call_back) {}
  OomAction OnOutOfMemory(const FailedRequest& request) const override;

 private:
  absl::FunctionRef<bool()> call_back_;
};

// Has the other allocators in the process give back what is idle.
class ReclaimPolicy final : public OomPolicy {
 public:
  // `reclaim` is given the GPU, and returns whether anything came back.
  explicit ReclaimPolicy(absl::FunctionRef<bool(int)> reclaim) : reclaim_(reclaim) {}
  OomAction OnOutOfMemory(const FailedRequest& request) const override;

 private:
  absl::FunctionRef<bool(int)> reclaim_;
};

// Is what the SpillPolicy remembers of one thread's earlier requests.
struct SpillMemory {
  // A cache was refused this much, and has handed out no block since.
  Bytes bounced = 0;
  // This site asked for more than could be spilled, after this many launches.
  SiteId probing_site = SiteId::kUnknown;
  Bytes probed = 0;
  std::uint64_t probed_at = 0;
};

// Serves a request from host RAM, as the last resort. A caching allocator is refused once first, so
// that it drops its cache. A program that is looking for the largest size that fits gets the GPU's
// own answer.
class SpillPolicy final : public OomPolicy {
 public:
  // `has_room` says whether this many bytes can be spilled.
  SpillPolicy(absl::FunctionRef<bool(Bytes)> has_room, SpillMemory& memory)
      : has_room_(has_room), memory_(memory) {}
  OomAction OnOutOfMemory(const FailedRequest& request) const override;

 private:
  absl::FunctionRef<bool(Bytes)> has_room_;
  SpillMemory& memory_;
};

}  // namespace cumemshim

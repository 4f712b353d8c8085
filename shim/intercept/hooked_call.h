#pragma once

#include <cuda.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "shim/core/shim.h"
#include "shim/intercept/oom_policy.h"
#include "shim/kernel/call_marker.h"
#include "shim/os/guard.h"

namespace cumemshim {

// A call of the program's, ready to be passed on with its own arguments.
struct Call {
  std::string_view name;
  absl::FunctionRef<CUresult()> forward;
};

// What a hook knows about its call, for the messages and the OOM policies that may follow.
struct CallRequest {
  Bytes bytes = 0;
  bool is_allocation = false;
  bool asks_for_spare_room = false;  // The driver is asked for a larger slab than the call needs.
  Kind kind = Kind::kOther;          // It is the kind of thing that the call makes.
  Cause cause = Cause::kUnknown;     // It is the cause of a failure, where the hook knows it.
  const void* registered_pages = nullptr;  // These are the program's own, which the call pins.
  CUfunction kernel = nullptr;
  bool can_spill = false;
};

// What a caching allocator has been asked for, while this thread is inside it.
struct CacheRequest {
  Bytes size = 0;   // It is zero if that is not known.
  Bytes taken = 0;  // The allocator has got this much virtual memory for it so far.
  bool has_failed = false;

  // The allocator gives back the pieces that it had got, before it tries again.
  void Failed() {
    taken = 0;
    has_failed = size != 0;
  }
};
inline constinit thread_local CacheRequest cache_request [[gnu::tls_model("initial-exec")]];

// One attempt at one of the program's calls, from the hook to its result. Whatever happens in our
// own work, the driver is called at most once, and its result and errno reach the program. It lives
// on the calling thread's stack and takes no lock itself.
class HookedCall {
 public:
  // Memory that the kernel gives during the call is counted as `purpose`.
  HookedCall(Shim& shim, const Call& call, Purpose purpose, Attempt attempt)
      : marker(purpose, std::nullopt), shim_(shim), call_(call), attempt_(attempt) {
    if (shim.may_refuse) AllowRefusalsOnCurrentDevice();
  }
  HookedCall(const HookedCall&) = delete;
  HookedCall& operator=(const HookedCall&) = delete;
  // Holds are left over only when an exception or a cancellation is unwinding the call.
  ~HookedCall() {
    if (!marker.holds.empty()) [[unlikely]]
      marker.holds.End(shim_.ledger());
  }

  // Runs calls to the driver, so that the kernel requests that they make reach the marker.
  template <typename Calls>
  auto InDriver(const Calls& calls) {
    const Bookkeeping paused(false);
    const absl::Cleanup unmark = [outer = std::exchange(current_call, &marker)] {
      current_call = outer;
    };
    return calls();
  }

  // Forwards the call unless it already has a result. Returns whether it succeeded.
  bool CallDriverOnce() { return CallDriverOnce(call_.forward); }
  // Does the same with other calls to the driver in its place.
  bool CallDriverOnce(absl::FunctionRef<CUresult()> instead) {
    if (!result_) {
      *errno_slot_ = errno_;
      result_ = InDriver(instead);
      errno_ = *errno_slot_;
    }
    return result_ == CUDA_SUCCESS;
  }
  // These also set nanoseconds().
  bool CallDriverTimed() { return CallDriverTimed(call_.forward); }
  bool CallDriverTimed(absl::FunctionRef<CUresult()> instead) {
    const Stopwatch stopwatch;
    const bool succeeded = CallDriverOnce(instead);
    nanoseconds_ = stopwatch.Nanoseconds();
    return succeeded;
  }
  // Forwards a call that frees, and returns whether the memory is gone. A destructor that runs
  // after the driver has shut down has still done its part.
  bool CallDriverToFree() { return CallDriverOnce() || result_ == CUDA_ERROR_DEINITIALIZED; }
  // These give the call a result without the driver.
  void Fail(CUresult error) { result_ = error; }
  void Succeed() { result_ = CUDA_SUCCESS; }

  // Returns whether the size of a context or a graph matters before the driver starts on it.
  bool PredictsNeeds() const { return shim_.may_refuse || shim_.pool.caches().enabled(); }
  // Admits a need that must not fail halfway, before the driver starts on it. Either the bytes are
  // held for the call, or the call fails and this returns false.
  bool Reserve(int device, Need need, Bytes bytes);
  // Acts on a decision that was made before the driver was called. A refusal fails the call.
  void ApplyAdmission(int device, Need need, Bytes bytes, const Admission& admission);

  // Returns the GPU that the call concerns, or else the current one, or else 0.
  int Device() const;
  // Returns the call site of what the call makes. The stack is captured the first time.
  SiteId Site(Kind kind, int device) { return Site(kind, device, shim_.settings().stack_depth); }
  SiteId Site(Kind kind, int device, int depth) {
    if (!site_) {
      request.kind = kind;
      site_ = shim_.stacks.Capture({.call = call_.name, .kind = kind, .device = device}, depth);
    }
    return *site_;
  }
  // Captures the stack afresh, at the full depth.
  [[gnu::noinline]] SiteId WholeSite(Kind kind, int device) {
    site_.reset();
    return Site(kind, device);
  }
  // Returns the call site of what the driver took for itself meanwhile.
  SiteId HiddenSite(Purpose purpose, int device);
  // Charges the call's time to a site. Reading the clock would be much of a stream-ordered call's
  // cost, so one that was not timed counts only for as long as its kernel requests took.
  void CountTime(SiteId site, bool waited = false) const {
    if (const std::uint64_t time = std::max(nanoseconds_, marker.outcome.nanoseconds))
      shim_.ledger().CountCall(site, time, waited);
  }
  // Notes that the current context is not an idle one.
  void NoteWork() const {
    if (shim_.contexts.AnyIdle()) NoteWorkOfCurrentContext();
  }
  // Counts a kernel or a graph as the program's progress.
  void CountLaunch() const {
    static constinit std::atomic<std::size_t> thread_count = 0;
    static constinit thread_local std::size_t number [[gnu::tls_model("initial-exec")]] = 0;
    if (number == 0) [[unlikely]]
      number = ++thread_count;
    shim_.ledger().CountLaunch(number - 1);
  }

  // Forwards the call if the hook has not, records what it led to, and returns its result.
  CUresult Finish() {
    CallDriverOnce();
    if (marker.outcome.granted != 0 || marker.outcome.denial || !marker.holds.empty() || RanShort())
        [[unlikely]]
      Guard([&] { FollowUp(); });
    *errno_slot_ = errno_;
    return *result_;
  }
  // Returns whether the finished call ran out of memory or crossed the warning line.
  bool RanShort() const { return marker.outcome.warning || result_ == CUDA_ERROR_OUT_OF_MEMORY; }

  Shim& shim() const { return shim_; }
  std::optional<CUresult> result() const { return result_; }
  std::uint64_t nanoseconds() const { return nanoseconds_; }
  bool is_retry() const { return attempt_.number != 0; }
  Attempt attempt() const { return attempt_; }

  CallMarker marker;
  CallRequest request;

 private:
  [[gnu::noinline]] void AllowRefusalsOnCurrentDevice();
  [[gnu::noinline]] void NoteWorkOfCurrentContext() const;
  [[gnu::noinline]] void FollowUp();
  void AttributeHiddenMemory();

  Shim& shim_;
  const Call& call_;
  const Attempt attempt_;
  std::optional<CUresult> result_;
  std::optional<SiteId> site_;
  int* const errno_slot_ = &errno;
  int errno_ = *errno_slot_;
  std::uint64_t nanoseconds_ = 0;
};

}  // namespace cumemshim

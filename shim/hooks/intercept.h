// The frame around every hook: whatever happens in our own work, the driver is called at most
// once, and its result and errno reach the program.
#pragma once

#include <cuda.h>

#include <cerrno>
#include <optional>

#include "absl/functional/function_ref.h"
#include "shim/kernel/call_marker.h"
#include "shim/process/shim.h"

namespace cumemshim {

// A call of the program's, ready to be passed on with its own arguments.
struct Call {
  const char* name;
  absl::FunctionRef<CUresult()> forward;
};

// A call while it is in our hands.
class Interception {
 public:
  Interception(Shim& shim, const Call& call, Purpose purpose)
      : marker{.purpose = purpose}, shim_(shim), call_(call) {}

  // Calls the driver unless the call already has a result. Returns whether it succeeded.
  bool Forward();
  // The same, and sets nanoseconds().
  bool ForwardTimed();
  // Gives the call a result without the driver.
  void Fail(CUresult error) { result_ = error; }
  // Records what the call led to, and returns its result.
  CUresult Finish();

  Shim& shim() const { return shim_; }
  std::optional<CUresult> result() const { return result_; }
  std::uint64_t nanoseconds() const { return nanoseconds_; }
  // The GPU that the call concerns, or else the current one, or else 0.
  int Device() const;

  // The site of what the call makes. The stack is captured the first time.
  SiteId Site(Kind kind, int device);
  // The site of what the driver took for itself meanwhile.
  SiteId HiddenSite(Purpose purpose, int device);
  // Notes that the current context is in use.
  void NoteWork() const;
  // Adds an event with this call's site to the report, and prints it unless it is a repeat.
  void Alert(Event event);

  CallMarker marker;
  Bytes requested = 0;
  CUfunction kernel = nullptr;

 private:
  // follow_up.cc
  void FollowUp();
  void AttributeHiddenMemory();
  Event OutOfMemory(int device) const;

  Shim& shim_;
  const Call& call_;
  std::optional<CUresult> result_;
  std::optional<SiteId> site_;
  Kind kind_ = Kind::kOther;
  int errno_ = errno;
  std::uint64_t nanoseconds_ = 0;
};

// Runs `work` if the shim is tracking this process, then forwards the call if `work` has not.
// `purpose` names the memory that the kernel gives meanwhile.
CUresult Intercept(const Call& call, Purpose purpose, absl::FunctionRef<void(Interception&)> work);

inline CUresult Mark(const Call& call, Purpose purpose) {
  return Intercept(call, purpose, [](Interception& /*interception*/) {});
}

}  // namespace cumemshim

#include "shim/stacks/stack_capture.h"

#include <unwind.h>

#include <array>

#include "pool/settings/settings.h"
#include "shim/process/fork_gate.h"
#include "shim/process/guard.h"

// The linker's marks for the start of this library and the end of its code.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
extern "C" [[gnu::visibility("hidden")]] const char __etext[];
// NOLINTEND(bugprone-reserved-identifier)

namespace cumemshim {
namespace {

struct Walk {
  std::size_t wanted;
  std::size_t count = 0;
  std::array<std::uintptr_t, kMaxStackDepth> addresses;
};

bool IsOurCode(std::uintptr_t address) {
  return address >= reinterpret_cast<std::uintptr_t>(__ehdr_start) &&
         address < reinterpret_cast<std::uintptr_t>(__etext);
}

_Unwind_Reason_Code Step(_Unwind_Context* context, void* state) {
  Walk& walk = *static_cast<Walk*>(state);
  const std::uintptr_t address = _Unwind_GetIP(context);
  if (address != 0 && !IsOurCode(address)) walk.addresses[walk.count++] = address;
  return walk.count == walk.wanted ? _URC_END_OF_STACK : _URC_NO_REASON;
}

}  // namespace

SiteId StackCapture::Capture(SiteKey key, int depth) {
  Walk walk;
  walk.wanted = depth;
  std::array<Frame, kMaxStackDepth> frames;
  if (depth != 0) {
    const NoFork no_fork;
    {
      const Bookkeeping paused(false);  // Most of our time is spent here, with no lock of ours.
      _Unwind_Backtrace(Step, &walk);
    }
    modules_.Translate({walk.addresses.data(), walk.count}, frames.data());
  }
  key.stack = {frames.data(), walk.count};
  return sites_.InternSite(key);
}

}  // namespace cumemshim

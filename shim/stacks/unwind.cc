#include "shim/stacks/unwind.h"

#include <unwind.h>
#include <algorithm>
#include "shim/driver/loader.h"
#include "shim/process/guard.h"

namespace cumemshim {
namespace {

#ifdef __x86_64__
constexpr bool kKnowsLayout = true;
#else
constexpr bool kKnowsLayout = false;
#endif
constexpr int kFramePointerRegister = 6;
constexpr std::size_t kMostOwnFrames = 64;
// Any further, and the caller is on another stack.
constexpr std::uintptr_t kLargestFrame = 16 * kMiB;

struct Walk {
  std::uintptr_t start;
  std::size_t wanted;
  std::vector<UnwoundFrame> frames;
};

_Unwind_Reason_Code Step(_Unwind_Context* context, void* state) {
  Walk& walk = *static_cast<Walk*>(state);
  int is_interrupted = 0;
  const std::uintptr_t address = _Unwind_GetIPInfo(context, &is_interrupted);
  const std::uintptr_t stack_pointer = _Unwind_GetCFA(context);
  if (address == 0 || (walk.frames.empty() && stack_pointer <= walk.start)) return _URC_NO_REASON;
  walk.frames.push_back({address, stack_pointer,
                         kKnowsLayout ? _Unwind_GetGR(context, kFramePointerRegister) : 0,
                         is_interrupted != 0});
  walk.wanted -= IsOurs(address) ? 0 : 1;
  return walk.wanted == 0 || walk.frames.size() == walk.frames.capacity() ? _URC_END_OF_STACK
                                                                          : _URC_NO_REASON;
}

const std::uintptr_t* WordAt(std::uintptr_t address) {
  return reinterpret_cast<const std::uintptr_t*>(address);
}

// GCC may align a frame before it sets the frame pointer, which then does not say where the caller
// is. Such a frame has a second copy of its return address.
bool IsRealigned(const UnwoundFrame& frame, const UnwoundFrame& caller) {
  constexpr std::size_t kWord = sizeof(std::uintptr_t);
  return frame.frame_pointer % kWord == 0 &&
         frame.frame_pointer + 2 * kWord < caller.stack_pointer &&
         WordAt(frame.frame_pointer)[1] == caller.address;
}

// Registers are pushed first, so the highest copy is the one that will be restored.
const std::uintptr_t* FindSaved(const UnwoundFrame& frame, const UnwoundFrame& caller) {
  constexpr int kMostPushed = 8;
  const std::uintptr_t* slot = WordAt(caller.stack_pointer) - 2;
  for (int i = 0; i < kMostPushed && slot >= WordAt(frame.stack_pointer); ++i, --slot) {
    if (*slot == caller.frame_pointer) return slot;
  }
  const bool has_own = frame.frame_pointer >= frame.stack_pointer &&
                       frame.frame_pointer < caller.stack_pointer - sizeof(*slot) &&
                       frame.frame_pointer % sizeof(*slot) == 0;
  return has_own && *WordAt(frame.frame_pointer) == caller.frame_pointer
             ? WordAt(frame.frame_pointer)
             : nullptr;
}

}  // namespace

std::vector<UnwoundFrame> Unwind(std::uintptr_t start, std::size_t depth) {
  Walk walk{start, depth};
  walk.frames.reserve(depth + kMostOwnFrames);
  const Bookkeeping paused(false);  // This takes microseconds, with no lock of ours.
  _Unwind_Backtrace(Step, &walk);
  return std::move(walk.frames);
}

std::optional<std::vector<StackWord>> DecidingWords(std::uintptr_t start,
                                                    const std::vector<UnwoundFrame>& frames) {
  if (!kKnowsLayout) return std::nullopt;
  std::vector<StackWord> words;
  // Where the frame pointer of the frame in hand was saved.
  const std::uintptr_t* saved_at = WordAt(start);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const UnwoundFrame& frame = frames[i];
    const std::uintptr_t* const return_slot = WordAt(frame.stack_pointer) - 1;
    if (frame.is_interrupted || *return_slot != frame.address) return std::nullopt;
    words.push_back({return_slot, frame.address});
    if (i + 1 == frames.size()) break;

    // A frame that has a frame pointer may use alloca, and then its code does not give its size.
    const UnwoundFrame& caller = frames[i + 1];
    if (caller.is_interrupted || caller.stack_pointer <= frame.stack_pointer ||
        caller.stack_pointer - frame.stack_pointer > kLargestFrame)
      return std::nullopt;
    if (frame.frame_pointer >= frame.stack_pointer && frame.frame_pointer < caller.stack_pointer) {
      if (saved_at == nullptr || *saved_at != frame.frame_pointer || IsRealigned(frame, caller))
        return std::nullopt;
      words.push_back({saved_at, frame.frame_pointer});
    }
    if (caller.frame_pointer != frame.frame_pointer) saved_at = FindSaved(frame, caller);
  }
  return words;
}

}  // namespace cumemshim

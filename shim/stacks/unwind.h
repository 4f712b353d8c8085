#pragma once

#include <cstdint>
#include <optional>
#include <vector>
#include "shim/stacks/stack_memo.h"

namespace cumemshim {

struct UnwoundFrame {
  std::uintptr_t address;  // Where it goes on when its call returns.
  std::uintptr_t stack_pointer;
  std::uintptr_t frame_pointer;  // The register, whatever this frame uses it for.
  bool is_interrupted;           // By a signal.
};

// Innermost first, from the caller of the function whose frame is at `start`, until there are
// `depth` that are not this library's.
std::vector<UnwoundFrame> Unwind(std::uintptr_t start, std::size_t depth);

// The words that decide these frames, which must still be on the stack. Nothing where they cannot
// be found: above a signal handler or a realigned frame, and on any processor but x86-64.
std::optional<std::vector<StackWord>> DecidingWords(std::uintptr_t start,
                                                    const std::vector<UnwoundFrame>& frames);

}  // namespace cumemshim

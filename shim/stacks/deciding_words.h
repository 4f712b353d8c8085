#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shim/stacks/stack_memo.h"
#include "shim/stacks/unwind.h"

namespace cumemshim {

// The words that decide these frames, which must still be on the stack. Nothing where they cannot
// be found: above a signal handler, and on AArch64 through code that keeps no frame pointer.
std::optional<std::vector<StackWord>> DecidingWords(std::uintptr_t start,
                                                    const std::vector<UnwoundFrame>& frames);

}  // namespace cumemshim

#pragma once

#include <cstdint>
#include <vector>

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

}  // namespace cumemshim

// The arguments for which libunwinder.so does not return.
#pragma once

#include <cstddef>

inline constexpr std::size_t kSizeThatThrows = std::size_t{300} << 20;
inline constexpr std::size_t kSizeThatSleeps = std::size_t{302} << 20;
inline constexpr unsigned kFlagsThatThrow = 4;

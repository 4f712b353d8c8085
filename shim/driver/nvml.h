#pragma once

#include <optional>
#include <string>

#include "pool/units.h"

namespace cumemshim {

// NVML's figure for this process on one GPU, if NVML is there and has one. The first call loads it,
// which costs some 15 ms and 14 MiB, so only the fallback asks.
std::optional<Bytes> NvmlProcessMemory(const std::string& uuid);

}  // namespace cumemshim

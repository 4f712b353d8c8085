// Who holds how much of each simulated GPU. Processes that give the same file in SIMGPU_SHARED have
// the GPUs in common; the file starts with the most that GPU 0 ever held, as 8 bytes.
#pragma once

#include <cstdint>

namespace sim {

inline constexpr unsigned kMostProcesses = 64;

// Returns false if there is no room.
bool TakeMemory(std::uint32_t instance, std::uint64_t size);
void GiveMemory(std::uint32_t instance, std::uint64_t size);

}  // namespace sim

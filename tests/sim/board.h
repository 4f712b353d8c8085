// The RAM of a machine whose GPU shares it, as desk research says that each release moves it.
//
//   SIMGPU_BOARD   driver     in RSS and cgroup   freed pages      when RAM runs out
//   orin           nvmap      no                  pool of 1/8      the process is killed
//   orin-patched   nvmap      yes                 pool of 1/8      the request fails
//   gb10           nvidia.ko  no                  pool, no cap     the process is killed
//
// It keeps proc/ and sys/ up to date under SIMGPU_ROOT, and `lowest`, the least that was ever
// available. With no such folder it takes real RAM instead.
#pragma once

#include <cstdint>

namespace sim {

void StartBoard();
// Returns false if the request fails.
bool TakePages(std::uint32_t handle, std::uint64_t size);
void GivePages(std::uint32_t handle);

// Plays nvmap: returns 0 or an errno.
int NvmapRequest(unsigned long number, void* argument);

}  // namespace sim

// The driver shares only whole allocations between processes, and in an arena those are slabs. So
// the handle of a block inside a slab is one of our own, which holds the slab's handle and where
// the block lies. The shim in the importing process takes it apart again.
//
// Nothing is assumed of the driver's handle but that a third of its bytes are zero. Those are left
// out, to make room. Processes with different releases may meet, so the format is fixed.
#pragma once

#include <cuda.h>

#include <map>
#include <optional>

#include "pool/base/lock.h"
#include "pool/base/units.h"

namespace cumemshim {

// The offset is a multiple of 512, and both are at most a gibibyte.
struct SubBlockSpan {
  Bytes offset = 0;
  Bytes size = 0;
};

// Returns nothing if there is no room.
std::optional<CUipcMemHandle> PackIpcHandle(const CUipcMemHandle& of_slab, SubBlockSpan span);
// If the handle is one of ours, replaces it with the slab's and returns where the block lies.
std::optional<SubBlockSpan> UnpackIpcHandle(CUipcMemHandle& handle);

// Remembers the slab behind each such block that this process has open. Any thread may call it.
class ImportedSubBlocks {
 public:
  void Opened(Address block, Address slab) {
    const ScopedLock lock(mutex_);
    slabs_.emplace(block, slab);
  }
  // Undoes one opening, and returns the address that the driver knows.
  Address Close(Address block) {
    const ScopedLock lock(mutex_);
    const auto entry = slabs_.extract(block);
    return entry ? entry.mapped() : block;
  }

 private:
  Mutex mutex_;
  std::multimap<Address, Address> slabs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim

// A process shows that it is alive by holding a lock on one byte of a file. The kernel drops it
// however the process ends, and unlike a pid it means the same in every container.
#pragma once

#include <fcntl.h>
#include <sys/types.h>
#include "reporter/state/descriptor.h"

namespace cumemshim {

// Both take `count` bytes from `first`; a count of 0 is all the rest. Neither waits.
inline bool TryLock(const Descriptor& file, off_t first, off_t count = 1) {
  struct flock range {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count
  };
  return fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

// Also true when there is no telling.
inline bool IsLocked(const Descriptor& file, off_t first, off_t count = 1) {
  struct flock range {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count
  };
  return fcntl(file.get(), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

}  // namespace cumemshim

#pragma once

#include "pool/system/system_figures.h"

namespace cumemshim {

// The machine, as the pool sees it. These are called under the driver's locks, from any thread.
class RamSource {
 public:
  // What it takes to judge a request, and then all that a report shows.
  virtual RamReading Read() = 0;
  virtual RamReading ReadInFull() = 0;
  virtual Bytes Resident() = 0;

 protected:
  ~RamSource() = default;
};

}  // namespace cumemshim

#pragma once

#include "pool/units.h"

namespace cumemshim {

// The other processes that share one budget. No call may wait for any of them, since they can be
// stopped or killed at any moment.
class Peers {
 public:
  // Of two processes that each publish and then ask, at least one sees the other's new figure.
  virtual void Publish(Bytes own) = 0;
  virtual Bytes Others() = 0;
  // Slow. Until it is called, Others includes the processes that have died.
  virtual void ForgetDead() = 0;

 protected:
  ~Peers() = default;
};

}  // namespace cumemshim

#pragma once

#include "pool/budget/gauge.h"
#include "pool/budget/peers.h"
#include "pool/budget/tripwire.h"
#include "pool/limit.h"

namespace cumemshim {

// The answer to a request for more memory.
struct Admission {
  bool refused = false;
  // The request crosses the warning line or the budget, and the user has not just been told.
  bool warn = false;
  Bytes held = 0;  // To be settled.
  Gauge gauge;     // Before the request: the limit that refused it, or that it comes nearest to.
};

struct Terms {
  Bytes budget = kUnlimited;
  Limit warn;
  Peers* peers = nullptr;
};

// One budget and its warning line. What is admitted is held until it is settled, so that threads
// and processes racing for the last bytes cannot all have them. Not thread-safe.
class Allowance {
 public:
  Allowance(Limiter limiter, const Terms& terms) : limiter_(limiter), terms_(terms) {}

  // `physical` is the other limit on the same memory, which is only warned about.
  Admission Admit(Bytes bytes, bool may_refuse, const Gauge& physical);
  void Hold(Bytes bytes) { held_ += bytes; }
  // Ends a hold, and says what is now charged to this process.
  void Settle(Bytes held, Bytes charged);
  Gauge Read() const;

 private:
  Gauge Glance() const;
  Bytes LevelWith(Bytes bytes, const Gauge& gauge) const;
  bool TryToHold(Bytes bytes);
  void Publish() const;

  const Limiter limiter_;
  const Terms terms_;
  Bytes charged_ = 0;
  Bytes held_ = 0;
  Tripwire near_budget_;
  Tripwire over_budget_;
  Tripwire near_physical_;
};

}  // namespace cumemshim

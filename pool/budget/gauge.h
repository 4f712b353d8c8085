#pragma once

#include "pool/kinds.h"
#include "pool/units.h"

namespace cumemshim {

// How full one limit is.
struct Gauge {
  Limiter limiter = Limiter::kUnknown;
  Bytes used = 0;
  Bytes limit = kUnlimited;
  Bytes by_group = 0;  // Of `used`, what the group's other processes hold.
  Bytes floor = 0;     // Of RAM, what lies beyond the limit.

  Bytes Room() const { return SaturatingSub(limit, used); }
  // In the last tenth, idle memory could be what makes something fail.
  bool IsCrowded(Bytes more) const { return SaturatingAdd(used, more) > limit - limit / 10; }
  Bytes Shortfall(Bytes wanted) const { return SaturatingSub(SaturatingAdd(used, wanted), limit); }
};

}  // namespace cumemshim

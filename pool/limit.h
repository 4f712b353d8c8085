#pragma once

#include "pool/units.h"

namespace cumemshim {

// A size, or a share of some whole that is known only later.
struct Limit {
  Bytes bytes = kUnlimited;
  double share = 0;  // Used when above zero.

  Bytes Of(Bytes whole) const {
    if (share <= 0) return bytes;
    return share >= 1 ? whole : static_cast<Bytes>(static_cast<double>(whole) * share);
  }
  bool operator==(const Limit&) const = default;
};

}  // namespace cumemshim

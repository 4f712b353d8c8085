#pragma once

#include <cstdint>

#include "pool/kinds.h"
#include "pool/units.h"

namespace cumemshim {

// One live allocation or object.
struct Block {
  Bytes size = 0;
  // The context that takes the block with it when destroyed; zero for those that outlive it.
  Handle context{};
  SiteId site = SiteId::kUnknown;
  PoolId pool = PoolId::kNone;
  Kind kind = Kind::kDevice;
  std::int8_t device = 0;
};
static_assert(sizeof(Block) == 24, "there is one for every live allocation");

}  // namespace cumemshim

#pragma once

#include "shim/process/shim.h"

namespace cumemshim {

// Who else holds memory on the event's GPU, by NVML and by this user's state files. Where a
// group's budget is what ran short, that is the group's other members.
Neighbourhood FindNeighbours(Shim& shim, const Event& event);

}  // namespace cumemshim

#pragma once

#include "pool/region/region.h"

namespace cumemshim {

// Fills in the part of the event's scene that comes from the call sites.
void SurveySites(const Region& region, Event& event);

}  // namespace cumemshim

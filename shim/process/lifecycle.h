// What happens at load, at fork and at exit.
#pragma once

#include "pool/settings/settings.h"

namespace cumemshim {

// Tells `cumemshim run`, if it started us, that this process uses CUDA and owes a report.
void AnnounceToRun(const Settings& settings);

// So that what the program has printed comes before our last words in a shared log.
void FlushHostStdout();

}  // namespace cumemshim

#pragma once

#include "pool/settings/settings.h"
#include "reporter/report.h"

namespace cumemshim {

// Sets the verdict and the failed gates: "fail" when a gate trips, "warn" for findings that no
// gate covers, else "pass".
void Judge(const Gates& gates, Report& report);

}  // namespace cumemshim

#pragma once

namespace cumemshim {

class Shim;

// For machines where RAM can run out under a program that is not calling CUDA. Its threads take no
// signals and never call the driver.
void StartMonitor(Shim& shim);
// It says no more after this.
void StopMonitor();

}  // namespace cumemshim

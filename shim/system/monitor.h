#pragma once

namespace cumemshim {

class Shim;

// The one thread of ours, for machines where RAM can run out under a program that is not calling
// CUDA. It takes no signals and never calls the driver.
void StartMonitor(Shim& shim);
// It says no more after this.
void StopMonitor();

}  // namespace cumemshim

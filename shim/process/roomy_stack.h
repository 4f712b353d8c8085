#pragma once

#include "absl/functional/function_ref.h"

namespace cumemshim {

// Runs `work` on a stack of our own if this one may be too small for it, as a lean thread's or a
// fiber's is. It is for reports and start-up: it takes some system calls, and no call site may be
// captured inside it.
void OnRoomyStack(absl::FunctionRef<void()> work);

}  // namespace cumemshim

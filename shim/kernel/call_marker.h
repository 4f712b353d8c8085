#pragma once

#include <optional>
#include <vector>

#include "pool/ledger/device_account.h"
#include "pool/region/region.h"
#include "shim/kernel/rm_request.h"

namespace cumemshim {

// Memory that the driver took for itself, waiting for its call site.
struct HiddenObject {
  RmObject object;
  Purpose purpose = Purpose::kUnattributed;
  int device = 0;
};

// Joins the two boundaries: a hook says what its thread is doing in the driver, and the kernel
// requests made meanwhile leave their news here, to be acted on when the call has returned.
struct CallMarker {
  Purpose purpose = Purpose::kUnattributed;
  PoolId pool = PoolId::kNone;
  // Only an allocation call survives a refusal; elsewhere one can break the process for good.
  bool may_refuse = false;
  bool creates_context = false;
  bool ends_context = false;

  bool grew = false;
  std::vector<HiddenObject> hidden;
  std::uint64_t kernel_nanoseconds = 0;
  // Why a request was turned down. The driver may still recover, so the call's result decides.
  Cause denied = Cause::kUnknown;
  Bytes denied_bytes = 0;
  int device = -1;
  std::optional<Event> warning;
  bool warning_printed = false;
};

// Null outside hooked calls.
inline constinit thread_local CallMarker* current_call [[gnu::tls_model("initial-exec")]] = nullptr;

// Notes the answer to a request for `growth` more bytes, and writes the warning line if one is due.
// Safe under the driver's locks.
void NoteAdmission(CallMarker& marker, int device, Bytes growth, const Admission& admission);

}  // namespace cumemshim

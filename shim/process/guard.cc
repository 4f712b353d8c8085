#include "shim/process/guard.h"

#include <array>
#include <atomic>
#include <cstdio>

#include "shim/process/log.h"

namespace cumemshim {
namespace {

constinit std::atomic<bool> failed = false;

}  // namespace

void NoteInternalFailure(const char* what) {
  if (failed.exchange(true)) return;
  std::array<char, 200> line{};
  std::snprintf(line.data(), line.size(),
                "cumemshim: internal failure (%.100s); the program carries on, but figures may be "
                "incomplete\n",
                what);
  if (Logs(LogLevel::kWarn)) WriteToStderr(line.data());
}

bool HadInternalFailure() { return failed; }

}  // namespace cumemshim

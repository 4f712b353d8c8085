#include "shim/driver/unwrapped.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>

#include "shim/driver/captures.h"
#include "shim/os/loader.h"

namespace cumemshim {
namespace {

constexpr auto kAllocatorPrefixes = std::to_array<std::string_view>(
    {"cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemCreate", "cuMemRelease", "cuArrayCreate",
     "cuArray3DCreate", "cuMipmappedArrayCreate"});

// The slots are filled from the front without a lock, because a fork could leave a lock held.
constinit std::array<std::atomic<const std::string*>, 16> names{};

}  // namespace

void NoteIfUnwrappedAllocator(const char* name, const void* function) {
  const std::string_view asked = name != nullptr ? name : "";
  if (asked.starts_with("cuStreamBegin") && !IsOurs(function)) ExpectCapture();
  if (std::none_of(kAllocatorPrefixes.begin(), kAllocatorPrefixes.end(),
                   [&](std::string_view prefix) { return asked.starts_with(prefix); }) ||
      IsOurs(function)) {
    return;
  }
  for (std::atomic<const std::string*>& slot : names) {
    const std::string* known = slot;
    if (known == nullptr && slot.compare_exchange_strong(known, new std::string(asked))) return;
    if (*known == asked) return;
  }
}

std::vector<std::string> UnwrappedAllocators() {
  std::vector<std::string> found;
  for (const std::atomic<const std::string*>& slot : names) {
    if (const std::string* const name = slot) found.push_back(*name);
  }
  return found;
}

}  // namespace cumemshim

#include "shim/intercept/reclaim.h"

#include <cxxabi.h>

#include <chrono>
#include <string>

#include "absl/strings/str_cat.h"
#include "reporter/formats/text_util.h"
#include "shim/driver/captures.h"
#include "shim/os/large_stack.h"
#include "shim/os/log.h"
#include "shim/os/rate_limiter.h"
#include "shim/reporting/reports.h"

namespace cumemshim {
namespace {

// Emptying takes some milliseconds, once the GPU has finished the work that it has been given.
constexpr std::chrono::seconds kMaxEmptying(5);

// Runs the framework's code as the program would have, so that its frees pass through the hooks.
void EmptyUnlessCapturing(const DriverQueries& driver, const SubAllocator& allocator) {
  const CaptureExclusion exclusion;
  if (!exclusion.holds()) return;
  const Bookkeeping paused(false);
  driver.InRelaxedMode([&] {
    try {
      allocator.Empty();
    } catch (const abi::__forced_unwind&) {
      throw;  // Python ends a thread that asks for the GIL while it shuts down.
    } catch (...) {
      return false;  // The failed call's own error is the one that the program should see.
    }
    return true;
  });
}

void SayReclaimed(HookedCall& hooked, int device, const std::string& what) {
  static constinit RateLimiter limiter;
  if (!Logs(LogLevel::kWarn) || !limiter.Allows()) return;
  const SiteId site = hooked.Site(Kind::kOther, device);
  RunOnLargeStack([&] {
    const Origin origin = DescribeNow(hooked.shim().region, {.site = site}).origin;
    Log(LogLevel::kWarn, {absl::StrCat("reclaimed ", what, " on GPU ", device, ", for ",
                                       origin.call, " at ", FormatLocation(origin))});
  });
}

}  // namespace

Bytes TrimCudaPools(Shim& shim, int device) {
  const CommittedAccount& account = shim.ledger().account(device);
  const Bytes before = account.committed();
  if (account.Read().now.pool_idle == 0) return 0;
  shim.fallback.TrimPools(device);
  shim.driver.TrimGraphs(device);
  return SaturatingSub(before, account.committed());
}

void EmptyCache(Shim& shim, Framework framework, bool is_in_other_cache) {
  const SubAllocator* const allocator = shim.pool.sub_allocators().Of(framework);
  if (allocator == nullptr || !allocator->info().can_be_emptied || open_captures != 0) return;
  if (allocator->MustEmptyOnThisThread()) {
    // It lets go of the GIL meanwhile, and the next holder may want the other cache's lock.
    if (!is_in_other_cache) EmptyUnlessCapturing(shim.driver, *allocator);
    return;
  }
  // Without a context of its own, the new thread would have the runtime make one on GPU 0.
  CUcontext context = shim.driver.CurrentContext();
  if (context == nullptr && shim.ledger().device_count() > 1) return;
  const auto empty = [&shim, allocator, context] {
    if (context != nullptr) shim.driver.api().push_context(context);
    EmptyUnlessCapturing(shim.driver, *allocator);
  };
  if (shim.cache_emptiers[Index(framework)].Run(empty, kMaxEmptying)) return;
  static constinit RateLimiter limiter;
  if (limiter.Allows()) {
    Log(LogLevel::kWarn, {absl::StrCat("gave up waiting for ", std::string(allocator->info().name),
                                       " to empty its cache")});
  }
}

bool Reclaim(HookedCall& hooked, int device) {
  Shim& shim = hooked.shim();
  CommittedAccount& account = shim.ledger().account(device);
  const SiteRecord& asking =
      shim.region.sites[Index(hooked.marker.intent.site.value_or(SiteId::kUnknown))];
  // No cache is disturbed for a request that could not fit even if nothing at all were idle.
  const Breakdown now = account.Read().now;
  const Bytes idle = now.Reserved() - now.in_use;
  if (hooked.request.bytes > SaturatingAdd(account.ReadLimit().Room(), idle)) return false;

  // One source is tried at a time, since that may be enough. A CUDA pool that is refused keeps the
  // part that it got, and after a trim would only take that again.
  Bytes freed = hooked.request.kind == Kind::kAsync ? 0 : TrimCudaPools(shim, device);
  std::string source = "CUDA's pools";
  for (const SubAllocatorInfo& info : kSubAllocators) {
    const FrameworkRecord& cache = shim.region.frameworks[device][Index(info.framework)];
    const Bytes before = cache.segments;
    // A cache that is refused empties itself.
    const bool is_asking = asking.makes_segments && asking.framework == info.framework;
    if (freed != 0 || is_asking || before <= cache.tensors) continue;
    EmptyCache(shim, info.framework, asking.makes_segments);
    freed = SaturatingSub(before, cache.segments);
    source = std::string(info.name) + "'s cache";
  }
  if (freed == 0) return false;
  account.CountReclaim(freed);
  SayReclaimed(hooked, device, FormatBytes(freed) + " from " + source);
  return true;
}

}  // namespace cumemshim

#include "shim/driver/deferred_frees.h"

#include "shim/driver/queries.h"

namespace cumemshim {
namespace {

// A GPU that is further behind than this is not asked to mark each further step.
constexpr std::size_t kMaxFences = 8;

}  // namespace

void DeferredFrees::Record(const SlabCache& cache, Fences& fences) {
  // The count is read first, so that the event comes after every free that it stands for.
  const std::uint64_t frees = cache.deferred_count();
  if (fences.recorded.size() == kMaxFences ||
      (!fences.recorded.empty() && fences.recorded.back().frees == frees))
    return;
  if (fences.spare.empty()) {
    CUevent made = free_wait_.NewEvent(cache);
    if (made == nullptr) return;
    fences.spare.push_back(made);
  }
  if (!driver_.record_context(ContextOf(cache.context()), fences.spare.back())) return;
  fences.recorded.push_back({fences.spare.back(), frees});
  fences.spare.pop_back();
}

void DeferredFrees::Poll(SlabCache& cache) {
  if (cache.pending().now == 0 || !free_wait_.CanUseEvents()) return;
  Fences& fences = (*fences_)[cache.number()];
  const ScopedLock lock(fences.mutex);
  const CaptureExclusion exclusion;
  if (!exclusion.holds()) return;
  Record(cache, fences);
  auto passed = fences.recorded.begin();
  for (; passed != fences.recorded.end() && driver_.query_event(passed->event); ++passed)
    fences.spare.push_back(passed->event);
  if (passed == fences.recorded.begin()) return;
  cache.ReleaseDeferred(std::prev(passed)->frees);
  fences.recorded.erase(fences.recorded.begin(), passed);
}

void DeferredFrees::Forget(const SlabCache& cache) {
  if (fences_ == nullptr) return;
  Fences& fences = (*fences_)[cache.number()];
  const ScopedLock lock(fences.mutex);
  fences.recorded.clear();
  fences.spare.clear();
}

}  // namespace cumemshim

#include "pool/live/spilled_segments.h"

#include <algorithm>

namespace cumemshim {
namespace {

// Emptying has paid for itself once new tensors have filled the GPU this many times over.
constexpr Bytes kFillsThatRepay = 8;

}  // namespace

void SpilledSegments::State::NoteShortage() {
  const Bytes gap = now - std::exchange(short_at, now);
  if (gap >= kFillsThatRepay * fits) {
    patience = 0;
  } else if (was_emptied) {
    patience = std::max(patience, 2 * gap);
  }
  was_emptied = false;
}

// Each emptying costs the whole cache, so it waits a while for most of the segments to fall idle.
bool SpilledSegments::State::ShouldEmpty() const {
  const Bytes gap = now - short_at;
  return idle != 0 && tensors <= fits - fits / 10 && gap >= patience && now >= next_try_at &&
         (idle >= spilled / 2 || gap >= fits);
}

void SpilledSegments::Add(Cache cache, Address address, Bytes size, Bytes on_gpu) {
  Remove(address);
  const ScopedLock lock(mutex_);
  segments_[address] = {cache, size};
  State& state = states_[cache];
  state.NoteShortage();
  state.fits = on_gpu;
  state.tensors = on_gpu + state.spilled_tensors;
  state.spilled += size;
  state.idle += size;
  is_watching_ = true;
}

void SpilledSegments::Remove(Address address) {
  const ScopedLock lock(mutex_);
  const auto removed = segments_.extract(address);
  if (!removed) return;
  const Segment& segment = removed.mapped();
  State& state = states_[segment.cache];
  state.spilled -= segment.size;
  state.spilled_tensors -= segment.used;
  if (segment.used == 0) state.idle -= segment.size;
  state.next_try_at = state.backoff = 0;
}

Bytes SpilledSegments::ChangeTensor(Cache cache, Address address, Bytes size, bool adds,
                                    Bytes on_gpu) {
  const ScopedLock lock(mutex_);
  const auto known = states_.find(cache);
  if (known == states_.end()) return 0;
  State& state = known->second;
  const Bytes end = Index(address) + size;
  Bytes in_ram = 0;
  auto entry = segments_.upper_bound(address);
  if (entry != segments_.begin()) --entry;
  for (; entry != segments_.end() && Index(entry->first) < end; ++entry) {
    auto& [start, segment] = *entry;
    const Bytes shared =
        SaturatingSub(std::min(end, Index(start) + segment.size), Index(std::max(address, start)));
    const Bytes part = segment.cache != cache ? 0 : adds ? shared : std::min(shared, segment.used);
    if (part == 0) continue;
    if (segment.used == 0) state.idle -= segment.size;
    segment.used += adds ? part : -part;
    if (segment.used == 0) state.idle += segment.size;
    in_ram += part;
  }
  state.tensors = on_gpu + state.spilled_tensors;
  state.tensors = adds ? state.tensors + size : SaturatingSub(state.tensors, size);
  state.spilled_tensors += adds ? in_ram : -in_ram;
  if (adds) state.now += size;
  if (adds && state.spilled != 0 && state.tensors > state.fits) state.NoteShortage();
  if (state.ShouldEmpty()) may_have_cache_to_empty_ = true;
  return in_ram;
}

std::optional<SpilledSegments::Cache> SpilledSegments::TakeCacheToEmpty() {
  if (!may_have_cache_to_empty_.load(std::memory_order_relaxed)) return std::nullopt;
  const ScopedLock lock(mutex_);
  for (auto& [cache, state] : states_) {
    if (!state.ShouldEmpty()) continue;
    // A segment that does not go, as those of a graph's pool do not, is tried ever more rarely.
    state.backoff = std::max({2 * state.backoff, state.fits / 4, kDriverBlock});
    state.next_try_at = state.now + state.backoff;
    state.was_emptied = true;
    return cache;
  }
  may_have_cache_to_empty_ = false;
  return std::nullopt;
}

}  // namespace cumemshim

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>

template <typename Work>
double Microseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

// Calls come from under 30 frames, as a library's would.
template <typename Work>
[[gnu::noinline]] void FromDeepDown(const Work& work,
                                    int depth = 30) {  // NOLINT(misc-no-recursion)
  depth != 0 ? FromDeepDown(work, depth - 1) : work();
  asm volatile("");
}

template <typename Operation>
void Repeat(long count, const Operation& operation) {
  FromDeepDown([&] {
    for (long i = 0; i < count; ++i) operation();
  });
}

// The time for one operation, in the best of nine batches of 10 ms or more. `batch` is given a
// count.
template <typename Batch>
double BestOfBatches(const Batch& batch) {
  long count = 1;
  batch(count);
  while (Microseconds([&] { batch(count); }) < 10'000) count *= 2;
  double best = Microseconds([&] { batch(count); });
  for (int i = 1; i < 9; ++i) best = std::min(best, Microseconds([&] { batch(count); }));
  return best / static_cast<double>(count);
}

template <typename Operation>
double TimeOf(const Operation& operation) {
  return BestOfBatches([&](long count) { Repeat(count, operation); });
}

inline void Print(const char* name, double figure) { std::printf("%s %.4f\n", name, figure); }

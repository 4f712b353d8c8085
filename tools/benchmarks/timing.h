#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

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

// Runs an operation in batches of 5 ms or more. `batch` is given a count.
class Batches {
 public:
  explicit Batches(std::function<void(long)> batch) : batch_(std::move(batch)) {}

  // The time for one operation in the next batch.
  double Next() {
    // Twice, so that one interruption does not leave the batches short.
    while (long_enough_ < 2) {
      long_enough_ = Time() < 5'000 ? 0 : long_enough_ + 1;
      if (long_enough_ == 0) count_ *= 2;
    }
    return Time() / static_cast<double>(count_);
  }

  double BestOf(int batches) {
    double best = Next();
    while (--batches > 0) best = std::min(best, Next());
    return best;
  }

 private:
  double Time() {
    return Microseconds([&] { batch_(count_); });
  }

  std::function<void(long)> batch_;
  long count_ = 1;
  int long_enough_ = 0;
};

template <typename Operation>
Batches BatchesOf(Operation operation) {
  return Batches([=](long count) { Repeat(count, operation); });
}

inline void Print(const char* name, double figure) { std::printf("%s %.4f\n", name, figure); }

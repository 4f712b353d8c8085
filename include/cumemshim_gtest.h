// Fails each GoogleTest test that leaks GPU memory, when the program runs under cumemshim. Call
// cumemshim::AddGTestListener() after InitGoogleTest; or, with gtest_main, put
// CUMEMSHIM_GTEST_LISTENER(); in one source file.
#ifndef CUMEMSHIM_GTEST_H
#define CUMEMSHIM_GTEST_H

#include <gtest/gtest.h>

#include <cstdio>
#include <string>
#include <vector>

#include "cumemshim.h"

namespace cumemshim {

// A test begins before its fixture is made and ends after it is destroyed. Each is also a scope,
// and gets the property gpu_memory_peak.
class GTestListener : public testing::EmptyTestEventListener {
 public:
  void OnTestStart(const testing::TestInfo& test) override {
    scope_ =
        cumemshim_begin_scope((std::string(test.test_suite_name()) + "." + test.name()).c_str());
    check_ = cumemshim_begin_leak_check();
    if (check_ < 0) ++unchecked_;
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    cumemshim_scope figures{};
    if (cumemshim_end_scope(scope_, &figures, sizeof figures) == 0)
      testing::Test::RecordProperty("gpu_memory_peak", std::to_string(figures.peak_increase));
    std::vector<char> text(1 << 16);
    if (cumemshim_end_leak_check(check_, text.data(), text.size()) > 0)
      ADD_FAILURE_AT(test.file(), test.line()) << "The test leaked GPU memory:\n" << text.data();
  }

  void OnTestProgramEnd(const testing::UnitTest& /*tests*/) override {
    if (unchecked_ == 0) return;
    std::fprintf(stderr,
                 "cumemshim: %d tests were not checked for leaks; use cumemshim run -- PROGRAM\n",
                 unchecked_);
  }

 private:
  int64_t scope_ = -1;
  int64_t check_ = -1;
  int unchecked_ = 0;
};

inline void AddGTestListener() {
  testing::UnitTest::GetInstance()->listeners().Append(new GTestListener);
}

}  // namespace cumemshim

#define CUMEMSHIM_GTEST_LISTENER()                                     \
  static const bool cumemshim_gtest_listener __attribute__((unused)) = \
      (::cumemshim::AddGTestListener(), true)

#endif  // CUMEMSHIM_GTEST_H

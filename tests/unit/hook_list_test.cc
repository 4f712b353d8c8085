// Checks the hook list against NVIDIA's own declarations.

// Makes cuda.h declare every version of a function.
#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier)
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <gtest/gtest.h>

#include <vector>

namespace {

// What the calling convention cares about.
template <typename... Parameters>
std::vector<std::size_t> Sizes(CUresult (* /*function*/)(Parameters...)) {
  return {sizeof(Parameters)...};  // NOLINT(bugprone-sizeof-expression)
}

template <typename... Parameters>
bool FitsInWords(CUresult (* /*function*/)(Parameters...)) {
  return sizeof...(Parameters) <= 11 &&
         ((std::is_scalar_v<Parameters> && !std::is_floating_point_v<Parameters>)&&...);
}

TEST(HookList, MatchesTheToolkitsHeader) {
#if CUDA_VERSION < 13000
  GTEST_SKIP() << "needs the cuda.h of CUDA 13, which declares them all";
#else
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK(symbol, parameters, arguments, handler)                                         \
  EXPECT_EQ(Sizes(decltype(&symbol){}), Sizes(static_cast<CUresult(*) parameters>(nullptr))) \
      << #symbol;
#define WORDS(symbol, handler) EXPECT_TRUE(FitsInWords(decltype(&symbol){})) << #symbol;
// NOLINTEND(bugprone-macro-parentheses)
#include "shim/hooks/hooks.inc"
#endif
}

}  // namespace

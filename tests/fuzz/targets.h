#pragma once

#include <cstdlib>
#include <string_view>

namespace cumemshim {

inline void Require(bool holds) {
  if (!holds) std::abort();
}

void FuzzNvmap(std::string_view input);

}  // namespace cumemshim

#pragma once

#include <array>
#include <string_view>

namespace cumemshim {

// Keeps as much as fits before a NUL.
template <std::size_t kSize>
void SetText(std::array<char, kSize>& field, std::string_view text) {
  field[text.copy(field.data(), kSize - 1)] = '\0';
}

}  // namespace cumemshim

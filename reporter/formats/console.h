// Text on its way to a terminal or a shared log.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cumemshim {

// Unless NO_COLOR is set or TERM is dumb. The output must be a terminal too.
bool AllowsColour();

// Labels each line from JoinLines with the rank, but for the result line, which ends in it; colours
// the first word; and clips a line that a pipe would not take whole.
std::string ForConsole(std::string_view text, std::optional<std::uint32_t> rank, bool colour);

}  // namespace cumemshim

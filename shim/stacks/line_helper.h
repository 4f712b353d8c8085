#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "reporter/symbols/source_lines.h"

namespace cumemshim {

// A LineSource that asks another process, so that debug information, which can be huge or broken,
// is never parsed inside the host: the cumemshim command if it is installed with this library,
// else addr2line. With neither there are no lines.
SourceLines LinesFromHelper(const std::string& path, std::span<const std::uint64_t> addresses);

}  // namespace cumemshim

// Source lines travel in the output format of `addr2line -a -f -i`, so that either the cumemshim
// command or binutils can supply them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cumemshim {

struct SourceLine {
  std::string function;  // Mangled, where it has such a name.
  std::string file;
  std::uint64_t line = 0;

  bool operator==(const SourceLine&) const = default;
};

// For each address, the innermost inlined call first and the real function last.
using SourceLines = std::map<std::uint64_t, std::vector<SourceLine>>;

std::string WriteSourceLines(const SourceLines& lines);
SourceLines ReadSourceLines(std::string_view text);

}  // namespace cumemshim

#include "reporter/formats/console.h"

#include <array>
#include <climits>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "reporter/formats/lines.h"

namespace cumemshim {
namespace {

// With room for the prefix, the label and the colour.
constexpr std::size_t kLongestLine = PIPE_BUF - 64;

constexpr const char* kRed = "\x1b[1;31m";
constexpr const char* kYellow = "\x1b[1;33m";
constexpr const char* kGreen = "\x1b[1;32m";
constexpr auto kColours = std::to_array<std::pair<std::string_view, const char*>>({
    {"FAIL", kRed},
    {"leak", kRed},
    {"OOM", kRed},
    {"BAD FREE", kRed},
    {"REGRESSION", kRed},
    {"error:", kRed},
    {"died", kRed},
    {"result=fail", kRed},
    {"WARNING", kYellow},
    {"WARN", kYellow},
    {"grows", kYellow},
    {"blind", kYellow},
    {"outlier", kYellow},
    {"result=warn", kYellow},
    {"PASS", kGreen},
    {"result=pass", kGreen},
});

std::string Coloured(const std::string& line) {
  for (const auto& [word, colour] : kColours) {
    if (line.starts_with(std::string(word) + " "))
      return absl::StrCat(colour, std::string(word), "\x1b[0m", line.substr(word.size()));
  }
  return line;
}

}  // namespace

bool AllowsColour() {
  const char* const refusal = std::getenv("NO_COLOR");
  const char* const terminal = std::getenv("TERM");
  return (refusal == nullptr || *refusal == '\0') && terminal != nullptr &&
         std::string_view(terminal) != "dumb";
}

std::string ForConsole(std::string_view text, std::optional<std::uint32_t> rank, bool colour) {
  std::string result;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    const std::size_t start = text.starts_with(kLinePrefix) ? kLinePrefix.size() : 0;
    const std::string line = Clip(std::string(text.substr(start, end - start)), kLongestLine);
    result += text.substr(0, start);
    if (rank && !line.starts_with("result=")) absl::StrAppend(&result, "[rank ", *rank, "] ");
    absl::StrAppend(&result, colour ? Coloured(line) : line, "\n");
  }
  return result.append(text);
}

}  // namespace cumemshim

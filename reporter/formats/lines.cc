#include "reporter/formats/lines.h"

#include <bit>

#include "absl/strings/str_format.h"

namespace cumemshim {
namespace {

// The length of the character at the start of `text`, or 0 if it is malformed or not for display.
std::size_t DisplayableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const char32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool breaks_or_reorders =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  // XML has no way to write these two.
  if (code == 0xfffe || code == 0xffff) return 0;
  return code >= least && code <= 0x10ffff && !is_surrogate && !breaks_or_reorders ? length : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const std::size_t length = DisplayableLength(text);
    if (length == 0)
      absl::StrAppendFormat(&printable, "\\x%02x", static_cast<unsigned char>(text[0]));
    printable += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return printable;
}

std::string Clip(const std::string& text, std::size_t most) {
  if (text.size() <= most) return text;
  while (most > 0 && (text[most] & 0xc0) == 0x80) --most;
  return text.substr(0, most) + "...";
}

std::string JoinLines(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text.append(kLinePrefix).append(Printable(line)) += '\n';
  return text;
}

}  // namespace cumemshim

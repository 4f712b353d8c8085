#include "reporter/formats/phrases.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "reporter/findings/origin.h"
#include "reporter/symbols/names.h"

namespace cumemshim {
namespace {

constexpr std::size_t kFramesInChain = 4;

// A report that was read from a file may hold any index.
std::size_t UserFrameOrEnd(const Origin& origin) {
  return std::min(origin.user_frame.value_or(SIZE_MAX), origin.stack.size());
}

// What the user's code called: a library's function, or else CUDA itself.
std::string Callee(const Origin& origin) {
  const std::size_t user = UserFrameOrEnd(origin);
  if (user != 0 && user != origin.stack.size() && !origin.stack[user - 1].function.empty()) {
    return ShortName(origin.stack[user - 1].function);
  }
  return origin.owner.empty() ? origin.call : absl::StrCat(origin.call, " in ", origin.owner);
}

std::string WarningHeadline(const EventReport& event) {
  const Bytes wanted = SaturatingAdd(event.committed, event.requested);
  return absl::StrFormat(
      "WARNING  GPU %d: %s more would take committed memory to %s, %.0f%% of the %s %s",
      event.device, FormatBytes(event.requested), FormatBytes(wanted),
      100.0 * static_cast<double>(wanted) / static_cast<double>(std::max<Bytes>(event.limit, 1)),
      FormatBytes(event.limit), event.cause == "budget" ? "budget" : "that the device can give");
}

std::string OomHeadline(const EventReport& event) {
  const std::string request = event.requested != 0 ? FormatBytes(event.requested) : "a call";
  if (event.cause == "pinned_host") return "OOM   the host could not pin " + request;
  const std::string lead = absl::StrCat("OOM   GPU ", event.device, ": ", request);
  const std::string committed = FormatBytes(event.committed);
  const std::string limit = FormatBytes(event.limit);
  if (event.cause == "budget") {
    return absl::StrCat(lead, " refused by the budget of ", limit, ", with ", committed,
                        " committed");
  }
  if (event.cause == "device_full") {
    return absl::StrCat(lead, " failed: the device is full, with ", committed, " committed of the ",
                        limit, " it can give");
  }
  return absl::StrCat(lead, " failed for lack of memory, with ", committed, " committed");
}

}  // namespace

std::string Count(std::uint64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string DescribeFrame(const StackFrame& frame) {
  std::string name = ShortName(frame.function);
  if (frame.file.empty() && frame.module.empty() && !name.empty()) return name;
  const std::string place =
      frame.file.empty()
          ? absl::StrFormat("%s+0x%x", std::string(BaseName(frame.module)), frame.offset)
          : absl::StrCat(std::string(BaseName(frame.file)), ":", frame.line);
  return name.empty() ? place : name + " " + place;
}

std::string Place(const Origin& origin) {
  const std::size_t user = UserFrameOrEnd(origin);
  if (user != origin.stack.size()) return DescribeFrame(origin.stack[user]);
  if (!origin.owner.empty()) return origin.owner;
  return origin.stack.empty() ? "an unrecorded site" : DescribeFrame(origin.stack[0]);
}

std::string CallChain(const Origin& origin) {
  std::vector<std::string> chain = {Callee(origin)};
  const std::size_t user = UserFrameOrEnd(origin);
  const bool has_user = user != origin.stack.size();
  for (std::size_t i = has_user ? user : 0; i < origin.stack.size(); ++i) {
    const StackFrame& frame = origin.stack[i];
    if (has_user ? !IsUserFrame(frame) : frame.function.empty()) continue;
    chain.push_back(DescribeFrame(frame));
    if (chain.size() > kFramesInChain || frame.function == "main") break;
  }
  return absl::StrJoin(chain, " < ");
}

std::string Headline(const EventReport& event) {
  std::string line = event.type == "warning" ? WarningHeadline(event)
                     : event.type == "oom"   ? OomHeadline(event)
                                             : "BAD FREE  the driver rejected the pointer";
  if (event.count > 1) absl::StrAppend(&line, " (", event.count, " times)");
  return line;
}

Lines DescribeInText(const EventReport& event) {
  return {Headline(event), kIndent + CallChain(event.origin)};
}

}  // namespace cumemshim

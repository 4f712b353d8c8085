// Warnings, out-of-memory errors and bad frees, both as they happen and in the report.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporter/formats/phrases.h"
#include "reporter/formats/text.h"

namespace cumemshim {
namespace {

constexpr std::size_t kBriefEvents = 3;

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
  if (event.cause == "address_space") {
    return absl::StrCat("OOM   ", request,
                        " of address space was refused; this is not about memory, of which ",
                        FormatBytes(SaturatingSub(event.limit, event.committed)), " is free");
  }
  const std::string lead = absl::StrCat("OOM   GPU ", event.device, ": ", request);
  const std::string committed = FormatBytes(event.committed);
  const std::string limit = FormatBytes(event.limit);
  if (event.cause == "budget") {
    return absl::StrCat(lead, " refused by the budget of ", limit, ", with ", committed,
                        " committed");
  }
  if (event.cause == "unknown") {
    return absl::StrCat(lead, " failed for lack of memory, with ", committed, " committed");
  }
  return absl::StrCat(lead, event.cause == "local_memory" ? " for a kernel's local memory" : "",
                      " did not fit, with ", committed, " committed of the ", limit,
                      " that the device can give");
}

std::string BadFreeHeadline(const EventReport& event) {
  const std::map<std::string, const char*> mistakes = {
      {"double_free", "the block was already freed"},
      {"interior", "the pointer is inside a block, not at its start"},
      {"wrong_family", "this call cannot free that kind of block"}};
  const auto known = mistakes.find(event.mistake);
  return absl::StrCat("BAD FREE  ",
                      known != mistakes.end() ? known->second : "the driver rejected the pointer");
}

}  // namespace

std::string Headline(const EventReport& event) {
  std::string line = event.type == "warning" ? WarningHeadline(event)
                     : event.type == "oom"   ? OomHeadline(event)
                                             : BadFreeHeadline(event);
  if (event.count > 1) absl::StrAppend(&line, " (", event.count, " times)");
  return line;
}

void AddEvent(const EventReport& event, Detail detail, Lines& lines) {
  lines.push_back(Headline(event));
  AddStack(event.origin, detail, lines);
  if (event.earlier_free) {
    lines.push_back(absl::StrCat(kIndent, "freed before by ", CallChain(*event.earlier_free)));
  }
  if (!event.block) return;
  lines.push_back(event.trapped != 0
                      ? absl::StrCat(kIndent, FormatBytes(event.trapped),
                                     " is idle but trapped, mostly by blocks from ",
                                     Place(*event.block))
                      : absl::StrCat(kIndent, "allocated by ", CallChain(*event.block)));
}

void AddEvents(const Report& report, Detail detail, Lines& lines) {
  std::vector<const EventReport*> events;
  events.reserve(report.events.size());
  for (const EventReport& event : report.events) events.push_back(&event);
  if (detail == Detail::kBrief && events.size() > kBriefEvents) {
    std::stable_partition(events.begin(), events.end(),
                          [](const EventReport* event) { return event->type != "warning"; });
    events.resize(kBriefEvents);
  }
  for (const EventReport* event : events) AddEvent(*event, detail, lines);
  if (events.size() < report.events.size()) {
    lines.push_back("      and " + Count(report.events.size() - events.size(), "more event"));
  }
}

}  // namespace cumemshim

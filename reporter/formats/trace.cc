// This file writes a trace in Chrome's Trace Event Format, which Perfetto opens. Each process has a
// counter for each figure of each GPU, a track for each scope, and a track of warnings and errors.
#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

// Writes the trace events of one process.
class ProcessTrace {
 public:
  // Processes are numbered, because those of different machines may have the same pid. This one
  // started `offset_seconds` after the first.
  ProcessTrace(std::size_t number, double offset_seconds, std::string& events)
      : number_(number), offset_seconds_(offset_seconds), events_(events) {}

  void AddReport(const Report& report) {
    AddName(
        "process_name", 0,
        absl::StrCat(ProcessLabel(report), ": ", Truncate(report.command, kMaxBriefCommandBytes)));
    for (const DeviceReport& device : report.devices) {
      if (device.peak.committed == 0) continue;
      const Timeline& timeline = device.timeline;
      for (const auto& [figure, levels] : {std::pair("in use", &timeline.in_use),
                                           {"reserved", &timeline.reserved},
                                           {"committed", &timeline.committed},
                                           {"spilled", &timeline.spilled}})
        AddCounter(absl::StrCat("GPU ", device.index, " ", figure), *levels, timeline.step_seconds);
    }
    std::size_t track = 1;
    if (!report.events.empty()) AddName("thread_name", track, "warnings and errors");
    for (const EventReport& event : report.events) {
      Add(track, event.seconds,
          {{"ph", "i"},
           {"s", "t"},
           {"name", Printable(event.type)},
           {"args",
            {{"what", Printable(Headline(event))},
             {"where", Printable(FormatCallChain(event.origin))},
             {"count", event.count}}}});
    }
    for (const ScopeFigures& scope : report.scopes) {
      AddName("thread_name", ++track, "scope " + scope.name);
      for (const TimeSpan& span : scope.spans) {
        Add(track, span.start,
            {{"ph", "X"},
             {"name", Printable(scope.name)},
             {"dur", std::floor((span.end - span.start) * 1e6)}});
      }
    }
  }

 private:
  // A counter keeps its level until its next event, so only the changes and the end are written.
  void AddCounter(const std::string& name, const std::vector<Bytes>& levels, double step_seconds) {
    for (std::size_t step = 0; !levels.empty() && step <= levels.size(); ++step) {
      if (step != 0 && step != levels.size() && levels[step] == levels[step - 1]) continue;
      Add(0, static_cast<double>(step) * step_seconds,
          {{"ph", "C"},
           {"name", name},
           {"args", {{"bytes", levels[std::min(step, levels.size() - 1)]}}}});
    }
  }

  void AddName(const char* of_what, std::size_t track, const std::string& name) {
    Add(track, 0, {{"ph", "M"}, {"name", of_what}, {"args", {{"name", Printable(name)}}}});
  }

  void Add(std::size_t track, double seconds, nlohmann::json event) {
    event["pid"] = number_;
    event["tid"] = track;
    event["ts"] = std::round((offset_seconds_ + seconds) * 1e6);
    absl::StrAppend(&events_, events_.empty() ? "" : ",\n", event.dump());
  }

  const std::size_t number_;
  const double offset_seconds_;
  std::string& events_;
};

}  // namespace

std::string ToTrace(const Summary& summary) {
  double first = std::numeric_limits<double>::max();
  for (const Report& report : summary.processes)
    first = std::min(first, report.start_time.value_or(first));
  std::string events;
  std::size_t number = 0;
  for (const Report& report : summary.processes)
    ProcessTrace(++number, report.start_time.value_or(first) - first, events).AddReport(report);
  return absl::StrCat("{\"traceEvents\": [\n", events, "\n]}\n");
}

}  // namespace cumemshim

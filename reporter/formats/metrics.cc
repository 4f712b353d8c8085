// This file writes the OpenMetrics report. Every metric is a gauge, because OpenMetrics and
// Prometheus's older text format name their counters differently.
#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/text_util.h"
#include "reporter/symbols/names.h"

namespace cumemshim {
namespace {

// Exposition collects samples and groups them by metric, since the format requires all the samples
// of one metric to be together.
class Exposition {
 public:
  void Add(const std::string& name, const char* help, const std::string& labels,
           std::uint64_t value) {
    auto family = std::find_if(families_.begin(), families_.end(),
                               [&](const auto& each) { return each.first == name; });
    if (family == families_.end()) {
      family = families_.emplace(family, name,
                                 absl::StrCat("# HELP cumemshim_", name, " ", help,
                                              "\n# TYPE cumemshim_", name, " gauge\n"));
    }
    const std::string series = absl::StrCat("cumemshim_", name, "{", labels, "}");
    // A repeated series is skipped, because it would make a scraper drop the whole file.
    if (seen_.insert(series).second) absl::StrAppend(&family->second, series, " ", value, "\n");
  }

  std::string Text() const {
    std::string text;
    for (const auto& [name, lines] : families_) text += lines;
    return text + "# EOF\n";
  }

 private:
  std::vector<std::pair<std::string, std::string>> families_;
  std::set<std::string> seen_;
};

std::string Quoted(const std::string& text) {
  return "\"" +
         absl::StrReplaceAll(Printable(Truncate(text, kMaxBriefCommandBytes)),
                             {{"\\", "\\\\"}, {"\"", "\\\""}}) +
         "\"";
}

void AddDeviceMetrics(const Report& report, const DeviceReport& device, const std::string& process,
                      Exposition& out) {
  const std::string labels =
      absl::StrCat(process, ",gpu=\"", device.index, "\",uuid=", Quoted(device.uuid));
  // The file outlives its process, so a process that has ended is shown as holding no memory.
  const Breakdown now = report.at_exit || report.died ? Breakdown{} : device.now;
  out.Add("in_use_bytes", "Requested bytes of live allocations.", labels, now.in_use);
  out.Add("reserved_bytes", "In use, plus what allocators keep for the program.", labels,
          now.Reserved());
  if (device.spill.peak != 0) {
    out.Add("spilled_bytes", "What lies in host RAM because it did not fit on the GPU.", labels,
            report.at_exit || report.died ? 0 : device.spill.now);
  }
  out.Add("committed_bytes", "What the kernel driver has given the process.", labels,
          now.Committed());
  out.Add("peak_in_use_bytes", "The highest that in use has been.", labels, device.peak.in_use);
  out.Add("peak_reserved_bytes", "The highest that reserved has been.", labels,
          device.peak.reserved);
  out.Add("peak_committed_bytes", "The highest that committed has been.", labels,
          device.peak.committed);
  if (device.budget)
    out.Add("budget_bytes", "The cap on committed memory.", labels, *device.budget);
}

void AddProcessMetrics(const Report& report, Exposition& out) {
  const std::string program(BaseName(report.command.substr(0, report.command.find(' '))));
  std::string labels = absl::StrCat("host=", Quoted(report.job.hostname), ",pid=\"", report.pid,
                                    "\",program=", Quoted(program));
  if (report.job.rank) absl::StrAppend(&labels, ",rank=\"", *report.job.rank, "\"");
  const bool running = !report.at_exit && !report.died;
  out.Add("running", "1 until the process has ended.", labels, running ? 1 : 0);
  for (const DeviceReport& device : report.devices) {
    if (device.peak.committed != 0) AddDeviceMetrics(report, device, labels, out);
  }
  out.Add("pinned_bytes", "Pinned host memory.", labels, running ? report.host.pinned.now : 0);
  out.Add("managed_bytes", "Managed memory.", labels, running ? report.host.managed.now : 0);
  if (running && report.system && report.system->available)
    out.Add("system_available_bytes", "Available RAM, within any cgroup limit.", labels,
            *report.system->available);
  const EventCounts& counts = report.event_counts;
  for (const auto& [type, count] : {std::pair("warning", counts.warnings),
                                    {"oom", counts.ooms},
                                    {"bad_free", counts.bad_frees}})
    out.Add("events", "Events since the process started.", labels + ",type=" + Quoted(type), count);
  if (!report.at_exit) return;
  out.Add("leaked_bytes", "Memory that was never freed.", labels, TotalBytes(report.leaks));
  out.Add("failed_gates", "The gates that tripped.", labels, report.failed_gates.size());
}

}  // namespace

std::string ToMetrics(const Summary& summary) {
  Exposition out;
  for (const Report& report : summary.processes) AddProcessMetrics(report, out);
  return out.Text();
}

}  // namespace cumemshim

// This file writes the HTML report, by filling the page in formats/page/ with JSON data. The page's
// script puts the user's text only in text nodes, so that text can never become markup.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "reporter/findings/merge.h"
#include "reporter/findings/origin.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

using PageJson = nlohmann::json;

constexpr const char* kMarkup =
#include "page/markup.inc"
    ;
constexpr const char* kStyle =
#include "page/style.inc"
    ;
constexpr const char* kScript =
#include "page/script.inc"
#include "reporter/formats/headings.h"
    ;

constexpr std::size_t kMaxPageTextBytes = 400;
constexpr std::size_t kMaxSitesInPage = 2048;

std::string PageText(const std::string& text) {
  return Printable(Truncate(text, kMaxPageTextBytes));
}

// PageData builds the JSON that the page's script reads. `max_sites` is the most sites that one
// list may have, and the other lists are cut in proportion to it.
class PageData {
 public:
  explicit PageData(std::size_t max_sites) : max_sites_(max_sites) {}

  PageJson Of(const Summary& summary) {
    PageJson page = {
        {"verdict", PageText(summary.verdict)},
        {"gates", Texts(summary.failed_gates)},
        {"count", summary.processes.size()},
        {"lines", summary.IsOneProcess() ? PageJson() : Texts(ToLines(summary, Detail::kBrief))},
        {"processes", PageJson::array()}};
    const std::vector<std::size_t> order = ByInterest(summary);
    for (const std::size_t index : FirstN(order, 2 * max_sites_)) {
      PageJson row = RowOf(summary, index);
      if (page["processes"].size() <= max_sites_ / 128)
        row["detail"] = DetailOf(summary.processes[index]);
      page["processes"].push_back(std::move(row));
    }
    page["frames"] = std::move(frames_);
    return page;
  }

 private:
  static bool IsOutlier(const Summary& summary, std::size_t index) {
    return std::any_of(summary.outliers.begin(), summary.outliers.end(),
                       [&](const Outlier& outlier) { return outlier.process == index; });
  }

  // Orders the processes so that those that died, failed or stand out come first, since only the
  // first few are shown in detail.
  static std::vector<std::size_t> ByInterest(const Summary& summary) {
    std::vector<int> interest;
    for (const Report& report : summary.processes) {
      interest.push_back(8 * report.died + 4 * (report.verdict == "fail") +
                         2 * IsOutlier(summary, interest.size()) + (report.verdict != "pass"));
    }
    std::vector<std::size_t> order(interest.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return interest[a] > interest[b]; });
    return order;
  }

  static PageJson RowOf(const Summary& summary, std::size_t index) {
    const Report& report = summary.processes[index];
    PageJson row = {{"index", index},
                    {"label", ProcessLabel(report)},
                    {"host", PageText(report.job.hostname)},
                    {"verdict", report.died ? "died" : PageText(report.verdict)},
                    {"outlier", IsOutlier(summary, index)}};
    for (const JobFigure& figure : kJobFigures) row[figure.name] = figure.of(report);
    return row;
  }

  PageJson Texts(const Lines& lines) const {
    PageJson texts = PageJson::array();
    for (const std::string& line : FirstN(lines, 64 + max_sites_ / 8))
      texts.push_back(PageText(line));
    return texts;
  }

  PageJson DetailOf(const Report& report) {
    PageJson detail = {{"command", PageText(report.command)},
                       {"seconds", report.seconds},
                       {"at_exit", report.at_exit},
                       {"lines", Texts(ToLines(report, Detail::kBrief))},
                       {"omitted", 0}};
    for (const char* list : {"devices", "events", "scopes", "allocators", "sites"})
      detail[list] = PageJson::array();
    for (const DeviceReport& device : report.devices) {
      if (device.peak.committed != 0 && detail["devices"].size() <= max_sites_ / 16)
        detail["devices"].push_back(DeviceOf(device));
    }
    for (const EventReport& event : FirstN(report.events, 16 + max_sites_ / 8))
      detail["events"].push_back({{"type", PageText(event.type)},
                                  {"device", event.device},
                                  {"seconds", event.seconds},
                                  {"text", PageText(Headline(event))}});
    for (const ScopeFigures& scope : FirstN(report.scopes, 12)) {
      PageJson spans = PageJson::array();
      for (const TimeSpan& span : FirstN(scope.spans, 128)) spans.push_back({span.start, span.end});
      detail["scopes"].push_back({{"name", PageText(scope.name)},
                                  {"count", scope.count},
                                  {"peak", scope.peak_in_use},
                                  {"spans", spans}});
    }
    detail["is_map_of_oom"] = !report.fragmentation_at_oom.empty();
    for (const AllocatorReport& allocator :
         report.fragmentation_at_oom.empty() ? report.fragmentation : report.fragmentation_at_oom) {
      if (!allocator.map.empty() && detail["allocators"].size() <= max_sites_ / 128)
        detail["allocators"].push_back(AllocatorOf(allocator));
    }
    AddSites(report.at_exit ? "leak" : "live", report.leaks, detail);
    AddSites("growth", report.growth, detail);
    AddSites("trend", report.trends, detail);
    if (report.baseline) AddSites("above baseline", report.baseline->grew, detail);
    AddSites("spilled", report.spills, detail);
    AddOomHolders(report, detail);
    AddSites("peak", report.peak_holders, detail);
    AddSites("host peak", report.host_peak_holders, detail);
    AddSites("retained", report.retained, detail);
    AddSites("suppressed", report.suppressed, detail);
    AddSites("driver", report.hidden, detail);
    detail["leaked"] = TotalBytes(report.leaks);
    return detail;
  }

  void AddOomHolders(const Report& report, PageJson& detail) {
    const OomContextReport* last = nullptr;
    for (const EventReport& event : report.events) {
      if (event.type == "oom" && event.oom_context) last = &*event.oom_context;
    }
    if (last == nullptr) return;
    AddSites("oom", last->holders, detail);
    detail["held_at_oom"] = SaturatingAdd(TotalBytes(last->holders), last->other_holders);
    detail["modules_at_oom"] = ModulesOf(last->modules);
  }

  PageJson ModulesOf(const Modules& modules) const {
    PageJson list = PageJson::array();
    for (const ModuleReport& module : FirstN(modules.each, max_sites_ / 4))
      list.push_back({PageText(module.name), PageText(module.type), module.bytes});
    return list;
  }

  // Each way to stack the timeline is a list of names with their series.
  PageJson StacksOf(const HoldersOverTime& holders) const {
    const auto points = [](const std::vector<Bytes>& series) {
      return PageJson(FirstN(series, 256));
    };
    PageJson by_site = PageJson::array();
    const Headings headings(holders.sites);
    for (const HolderOverTime& site : FirstN(holders.sites, 4 + max_sites_ / 64))
      by_site.push_back({PageText(headings.Of(site.origin)), points(site.series)});
    PageJson by_role = PageJson::array();
    for (const auto& [name, role] : {std::pair("parameters", &Roles::parameters),
                                     {"optimizer state", &Roles::optimizer},
                                     {"gradients", &Roles::gradients},
                                     {"activations", &Roles::activations}}) {
      std::vector<Bytes> series;
      series.reserve(holders.roles.size());
      for (const Roles& roles : holders.roles) series.push_back(roles.*role);
      if (!series.empty()) by_role.push_back({name, points(series)});
    }
    return {{"step", holders.step_seconds},
            {"total", points(holders.total)},
            {"site", by_site},
            {"role", by_role}};
  }

  PageJson DeviceOf(const DeviceReport& device) const {
    const std::optional<FrameworkReport>& pytorch = device.frameworks[Framework::kPytorch];
    const auto points = [](const std::vector<Bytes>& series) {
      return PageJson(FirstN(series, 1024));
    };
    const Timeline& timeline = device.timeline;
    return {{"index", device.index},
            {"name", PageText(device.name)},
            {"budget", device.budget.value_or(0)},
            {"peak",
             {{"in_use", device.peak.in_use},
              {"reserved", device.peak.reserved},
              {"committed", device.peak.committed}}},
            {"step", timeline.step_seconds},
            {"in_use", points(timeline.in_use)},
            {"reserved", points(timeline.reserved)},
            {"committed", points(timeline.committed)},
            {"spilled", points(timeline.spilled)},
            {"stacks", device.holders_over_time ? StacksOf(*device.holders_over_time) : PageJson()},
            {"modules", ModulesOf(pytorch ? pytorch->modules_at_peak : Modules{})}};
  }

  static PageJson AllocatorOf(const AllocatorReport& allocator) {
    PageJson places = PageJson::array();
    for (const HolderFinding& holder : FirstN(allocator.held_by, 32))
      places.push_back(
          {Printable(Truncate(holder.id, 32)), PageText(FormatLocation(holder.origin))});
    PageJson chunks = PageJson::array();
    for (const ChunkReport& chunk : FirstN(allocator.map, 32)) {
      PageJson blocks = PageJson::array();
      for (const OccupantReport& block : FirstN(chunk.blocks, 128))
        blocks.push_back({block.offset, block.bytes, Printable(Truncate(block.id, 32))});
      chunks.push_back({{"bytes", chunk.bytes}, {"free", chunk.free}, {"blocks", blocks}});
    }
    return {{"name", PageText(allocator.allocator)},
            {"device", allocator.device},
            {"in_use", allocator.in_use},
            {"trapped", allocator.trapped},
            {"releasable", allocator.releasable},
            {"places", places},
            {"stretches", chunks}};
  }

  template <typename Entry>
  void AddSites(const char* list, const std::vector<Entry>& findings, PageJson& detail) {
    detail["omitted"] =
        detail["omitted"].get<std::size_t>() + SaturatingSub(findings.size(), max_sites_);
    for (const Finding& finding : FirstN(findings, max_sites_)) {
      PageJson parts = PageJson::array();
      for (const FindingPart& part : FirstN(finding.parts, max_sites_ / 32))
        parts.push_back({{"bytes", part.bytes}, {"stack", StackOf(part.origin)}});
      detail["sites"].push_back({{"list", list},
                                 {"id", PageText(finding.id)},
                                 {"kind", PageText(finding.kind)},
                                 {"device", finding.device},
                                 {"bytes", finding.bytes},
                                 {"count", finding.count},
                                 {"call", PageText(finding.origin.call)},
                                 {"owner", PageText(finding.origin.owner)},
                                 {"place", PageText(FormatLocation(finding.origin))},
                                 {"parts", parts},
                                 {"stack", StackOf(finding.origin)}});
    }
  }

  PageJson StackOf(const Origin& origin) {
    PageJson stack = PageJson::array();
    for (const StackFrame& frame : FirstN(origin.stack, 16 + max_sites_))
      stack.push_back(InternFrame(frame));
    return stack;
  }

  // Returns the frame's index in the page's table of frames, and adds the frame if it is new.
  std::size_t InternFrame(const StackFrame& frame) {
    const std::string key = absl::StrCat(frame.function, "\n", frame.file, "\n", frame.line, "\n",
                                         frame.module, "\n", frame.offset);
    const auto [entry, is_new] = frame_numbers_.try_emplace(key, frames_.size());
    if (is_new) {
      frames_.push_back({{"text", PageText(FormatFrame(frame))},
                         {"path", PageText(frame.file.empty() ? frame.module : frame.file)},
                         {"user", IsUserFrame(frame)}});
    }
    return entry->second;
  }

  const std::size_t max_sites_;
  PageJson frames_ = PageJson::array();
  std::map<std::string, std::size_t> frame_numbers_;
};

}  // namespace

std::string ToHtml(const Summary& summary) {
  for (std::size_t max_sites = kMaxSitesInPage;; max_sites /= 2) {
    // Once every "<" is escaped, nothing in the data can end its script element.
    const std::string data =
        absl::StrReplaceAll(PageData(max_sites).Of(summary).dump(), {{"<", "\\u003c"}});
    std::string page = absl::StrReplaceAll(
        kMarkup, {{"/*style*/", kStyle}, {"/*data*/", data}, {"/*script*/", kScript}});
    if (page.size() <= kMaxHtmlBytes || max_sites == 1) return page;
  }
}

}  // namespace cumemshim

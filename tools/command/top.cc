// `cumemshim top` shows this user's running processes, as their state files describe them.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pool/analysis/trend.h"
#include "reporter/findings/site_index.h"
#include "reporter/formats/headings.h"
#include "reporter/formats/text_util.h"
#include "reporter/io/files.h"
#include "reporter/state/state_folder.h"
#include "reporter/state/state_reader.h"
#include "tools/command/commands.h"
#include "tools/command/report_files.h"
#include "tools/command/screen.h"

namespace cumemshim {
namespace {

constexpr char kRowFormat[] = "%7s %4s %3s %9s %9s %9s %9s %6s  %s";
constexpr std::size_t kHeadingLine = 1;

constexpr std::size_t kSitesOfOpenEntry = 10;
constexpr std::array kSortOrders = {"committed", "in use", "peak", "pid"};

// An entry is one process on one GPU, known by the path of its state file and the GPU's ordinal.
using EntryKey = std::pair<std::string, int>;

struct Entry {
  EntryKey key;
  std::array<Bytes, kSortOrders.size()> sort_values;  // The highest comes first.
  Lines lines;
};

class ProcessTable {
 public:
  explicit ProcessTable(std::string folder) : folder_(std::move(folder)) {}

  Lines Read() {
    std::vector<Entry> entries;
    std::size_t running = 0;
    std::size_t dead = 0;
    for (const std::string& path : StateFilesIn(folder_)) {
      try {
        ProcessState state = ReadState(OpenOwnFile(path, O_RDONLY));
        ++(state.alive ? running : dead);
        if (state.alive) AddEntries(path, state, entries);
      } catch (const BadFile&) {
        continue;  // Its process has just ended.
      }
    }
    std::stable_sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) {
      return a.sort_values[order_] > b.sort_values[order_];
    });
    Lines lines = {
        absl::StrCat("cumemshim top: ", FormatCount(running, "process"), " in ", folder_),
        absl::StrFormat(kRowFormat, "PID", "RANK", "GPU", "IN USE", "RESERVED", "COMMITTED", "PEAK",
                        "BUDGET", "COMMAND")};
    keys_.clear();
    selected_lines_ = {};
    for (const Entry& entry : entries) {
      // The selection follows its process as the order changes, and starts at the top.
      if (keys_.empty() || entry.key == selected_)
        selected_lines_ = {lines.size(), entry.lines.size()};
      keys_.push_back(entry.key);
      lines.insert(lines.end(), entry.lines.begin(), entry.lines.end());
    }
    if (running == 0)
      lines.emplace_back("No process is using CUDA under the shim; start one with cumemshim run.");
    if (dead != 0)
      lines.push_back(FormatCount(dead, "process") +
                      " died without a report; see cumemshim report.");
    return lines;
  }

  // These two describe the lines that Read last returned.
  LineRange selected_lines() const { return selected_lines_; }
  const char* order() const { return kSortOrders[order_]; }

  void Press(char key) {
    if (key == 's') order_ = (order_ + 1) % kSortOrders.size();
    if (keys_.empty() || (key != 'j' && key != 'k' && key != '\n')) return;
    auto at = std::find(keys_.begin(), keys_.end(), selected_);
    if (at == keys_.end()) at = keys_.begin();
    if (key == 'k' && at != keys_.begin()) --at;
    if (key == 'j' && at + 1 != keys_.end()) ++at;
    selected_ = *at;
    if (key == '\n' && open_.erase(selected_) == 0) open_.insert(selected_);
  }

 private:
  void AddEntries(const std::string& path, const ProcessState& state, std::vector<Entry>& entries) {
    const std::vector<DeviceSnapshot>& devices = state.snapshot.devices;
    const auto is_used = [](const DeviceSnapshot& device) {
      return device.figures.peak.committed != 0;
    };
    const bool uses_any = std::any_of(devices.begin(), devices.end(), is_used);
    const std::size_t slash = state.command.rfind('/', state.command.find(' '));
    for (int index = 0; index < std::ssize(devices); ++index) {
      if (uses_any ? !is_used(devices[index]) : index != 0) continue;
      const Breakdown& now = devices[index].figures.now;
      const Bytes budget = devices[index].info.budget;
      const std::string share =
          budget == kUnlimited
              ? "-"
              : absl::StrFormat("%.0f%%", 100.0 * static_cast<double>(now.Committed()) /
                                              static_cast<double>(budget));
      entries.push_back({{path, index},
                         {now.Committed(), now.in_use, devices[index].figures.peak.committed,
                          kUnlimited - state.pid},
                         {absl::StrFormat(kRowFormat, absl::StrCat(state.pid),
                                          state.job.rank ? absl::StrCat(*state.job.rank) : "-",
                                          absl::StrCat(index), FormatBytes(now.in_use),
                                          FormatBytes(now.Reserved()), FormatBytes(now.Committed()),
                                          FormatBytes(devices[index].figures.peak.committed), share,
                                          state.command.substr(slash + 1))}});
      AddSites(path, state.snapshot, index, entries.back().lines);
    }
  }

  // Adds a line for the most interesting site, or for several if the entry is open. Those that are
  // growing come first, and then the largest.
  void AddSites(const std::string& path, const Snapshot& snapshot, int device, Lines& lines) {
    std::vector<std::tuple<bool, Bytes, const SiteSnapshot*>> sites;
    for (const SiteSnapshot& site : snapshot.sites) {
      if (site.device != device || site.live.bytes == 0 ||
          !IsInUse(site.kind, snapshot.devices[device].info.integrated))
        continue;
      const std::optional<Growth> trend = FindTrend(site, snapshot.progress, snapshot.warm_up);
      sites.emplace_back(trend && !trend->is_weak && trend->seconds >= kMinSecondsOfGrowth,
                         site.live.bytes, &site);
    }
    std::sort(sites.rbegin(), sites.rend());
    // The sites that are not shown can still tell that a frame is only a wrapper.
    std::vector<const SiteSnapshot*> largest;
    for (const auto& [grows, bytes, site] : FirstN(sites, kSitesOfOpenEntry))
      largest.push_back(site);
    const std::vector<Finding> named = NameSites(path, snapshot, largest);
    const Headings headings(named);
    for (const auto& [grows, bytes, site] :
         FirstN(sites, open_.contains({path, device}) ? kSitesOfOpenEntry : 1)) {
      lines.push_back(absl::StrFormat("%26s %s from %s", FormatBytes(bytes),
                                      grows ? "and growing," : "is",
                                      headings.Of(origins_.at({path, site->id}))));
    }
  }

  // Returns a finding with each site's origin. Debug information is read once for all the new ones.
  std::vector<Finding> NameSites(const std::string& path, const Snapshot& snapshot,
                                 const std::vector<const SiteSnapshot*>& sites) {
    Snapshot unnamed{.pid = snapshot.pid};
    for (const SiteSnapshot* site : sites) {
      if (!origins_.contains({path, site->id})) unnamed.sites.push_back(*site);
    }
    if (!unnamed.sites.empty()) {
      unnamed.modules = snapshot.modules;
      unnamed.texts = snapshot.texts;
      const SiteIndex index(unnamed, ReadDwarfLines);
      for (const SiteSnapshot& site : unnamed.sites)
        origins_[{path, site.id}] = index.OriginOf(site);
    }
    std::vector<Finding> named;
    named.reserve(sites.size());
    for (const SiteSnapshot* site : sites)
      named.push_back({.origin = origins_.at({path, site->id})});
    return named;
  }

  const std::string folder_;
  std::size_t order_ = 0;
  std::vector<EntryKey> keys_;  // They are in the order that is on the screen.
  EntryKey selected_;
  LineRange selected_lines_;
  std::set<EntryKey> open_;
  // Caches each site's origin by state file and site, since reading debug information is slow.
  std::map<std::pair<std::string, SiteId>, Origin> origins_;
};

}  // namespace

int TopCommand(std::string folder, double interval, bool once) {
  ProcessTable view(folder.empty() ? StateFolder() : std::move(folder));
  if (once || isatty(STDOUT_FILENO) == 0) {
    std::string text;
    for (const std::string& line : view.Read()) text += Printable(line) + "\n";
    return PrintOutput(text, /*is_text=*/false) ? 0 : kUsageStatus;
  }
  FullScreen screen;
  for (;;) {
    Lines lines = view.Read();
    absl::StrAppend(&lines[0], "; by ", view.order(), "; s sorts, Enter opens, q quits");
    screen.Draw(lines, kHeadingLine, view.selected_lines());
    const std::optional<std::string> keys = screen.Wait(interval);
    if (!keys) return 0;
    for (const char key : *keys) view.Press(key);
  }
}

}  // namespace cumemshim

// The table that adds up.
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporter/formats/text.h"

namespace cumemshim {
namespace {

struct Row {
  const char* label;
  Bytes Breakdown::*bytes;
};
constexpr auto kReservedRows = std::to_array<Row>({
    {"PyTorch cache", &Breakdown::framework_cache},
    {"idle in pools", &Breakdown::pool_idle},
    {"cumemshim cache", &Breakdown::shim_cache},
    {"rounding", &Breakdown::rounding},
});
constexpr auto kDriverRows = std::to_array<Row>({
    {"context", &Breakdown::context},
    {"code", &Breakdown::code},
    {"kernel local memory", &Breakdown::local_memory},
    {"streams, events, graphs", &Breakdown::objects},
    {"unattributed", &Breakdown::unattributed},
});

// One column. A row shows the step between two rounded running totals, so that the printed figures
// add up however the bytes round.
class Column {
 public:
  explicit Column(const Breakdown& rows) : rows_(rows) {}

  Bytes Add(Bytes Breakdown::*row) {
    const Bytes before = Total();
    sum_ = SaturatingAdd(sum_, rows_.*row);
    return Total() - before;
  }
  Bytes Total() const { return SaturatingAdd(sum_, kMiB / 2) / kMiB; }

 private:
  const Breakdown& rows_;
  Bytes sum_ = 0;
};

const char* CommittedLabel(const DeviceReport& device) {
  const std::string& source = device.committed_source;
  if (source == "kernel")
    return device.integrated ? "OS-committed (of RAM)" : "OS-committed (nvidia-smi)";
  return source == "nvml" ? "OS-committed (by NVML)" : "OS-committed (estimate)";
}

}  // namespace

void AddTable(const DeviceReport& device, const char* moment, Lines& lines) {
  const std::string title = absl::StrCat("GPU ", device.index, ", ", device.name, ", MiB");
  const int width = std::max(28, static_cast<int>(title.size()));
  const auto add_line = [&](const std::string& label, const auto& left, const auto& right) {
    lines.push_back(
        absl::StrFormat("%-*s %9s %9s", width, label, absl::StrCat(left), absl::StrCat(right)));
  };
  Column peak(device.at_peak);
  Column now(device.now);
  const auto add_rows = [&](const auto& rows) {
    for (const Row& row : rows) {
      const Bytes at_peak = peak.Add(row.bytes);
      const Bytes at_end = now.Add(row.bytes);
      if (at_peak != 0 || at_end != 0) add_line(absl::StrCat("    ", row.label), at_peak, at_end);
    }
  };

  add_line(title, "at peak", moment);
  if (device.before_teardown) lines.back() += "  (before the context went)";
  add_line("  in use", peak.Add(&Breakdown::in_use), now.Add(&Breakdown::in_use));
  if (device.frameworks.pytorch && device.peak.in_use >= device.at_peak.in_use + kMiB)
    absl::StrAppend(&lines.back(), "  its own peak was ",
                    Column({.in_use = device.peak.in_use}).Add(&Breakdown::in_use));
  add_rows(kReservedRows);
  add_line("  reserved", peak.Total(), now.Total());
  add_rows(kDriverRows);
  add_line(absl::StrCat("  ", CommittedLabel(device)), peak.Total(), now.Total());
  if (device.budget.value_or(0) != 0) {
    absl::StrAppendFormat(
        &lines.back(), "  peak is %.0f%% of the budget",
        100.0 * static_cast<double>(device.peak.committed) / static_cast<double>(*device.budget));
  }
}

}  // namespace cumemshim

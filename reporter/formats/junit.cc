// This file writes the JUnit XML report, in which each gate is a test.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"
#include "reporter/gates/verdict.h"

namespace cumemshim {
namespace {

struct TestCase {
  std::string name;
  enum { kPassed, kFailed, kSkipped } outcome = kPassed;
  Lines lines;  // The first line is also the message.
};

struct Suite {
  std::string name;
  double seconds = 0;
  std::vector<TestCase> cases;
  Lines output;
};

std::string XmlText(const std::string& text) {
  return absl::StrReplaceAll(Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string XmlText(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text += XmlText(line) + "\n";
  return text;
}

bool HasName(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

Lines Evidence(const Report& report, const std::string& gate) {
  Lines lines;
  if (gate == "leak" || gate == "lost") AddLeaks(report, Detail::kBrief, lines);
  if (gate == "growth") AddGrowth(report, Detail::kBrief, lines);
  if (gate == "spill") AddSpills(report, Detail::kBrief, lines);
  if (gate == "regression") AddRegression(report, Detail::kBrief, lines);
  for (const EventReport& event : report.events) {
    if (event.type == gate) AddEvent(event, Detail::kBrief, lines);
  }
  if (lines.empty()) lines.push_back(gate + " was found");
  return lines;
}

// Returns the test for one gate, which fails exactly when the gate does. A check that could not be
// made, or a finding whose gate is off, is skipped rather than passed.
TestCase CaseOf(const Report& report, const Gate& gate) {
  const std::string name = gate.name;
  if (HasName(report.failed_gates, name)) return {name, TestCase::kFailed, Evidence(report, name)};
  if (gate.finds(report)) {
    Lines lines = Evidence(report, name);
    lines[0] = "not a gate: " + lines[0];
    return {name, TestCase::kSkipped, lines};
  }
  if (report.devices.empty()) return {name, TestCase::kSkipped, {"nothing was observed"}};
  if ((name == "leak" || name == "lost") && !report.at_exit)
    return {name, TestCase::kSkipped, {"the program had not finished"}};
  if (name == "regression" && !report.baseline)
    return {name, TestCase::kSkipped, {"there is no baseline"}};
  return {name};
}

Suite SuiteOf(const Report& report) {
  const std::string program = Truncate(report.command, kMaxBriefCommandBytes);
  Suite suite{report.job.rank ? program + ", " + ProcessLabel(report) : program,
              report.seconds,
              {},
              ToLines(report, Detail::kBrief)};
  for (const Gate& gate : kGates) {
    // Most runs cannot spill at all.
    if (gate.is_set != &Gates::spill || HasName(report.gates, gate.name) || gate.finds(report))
      suite.cases.push_back(CaseOf(report, gate));
  }
  return suite;
}

std::string Counts(std::span<const Suite> suites) {
  std::array<std::size_t, 3> counts{};
  for (const Suite& suite : suites) {
    for (const TestCase& each : suite.cases) ++counts.at(each.outcome);
  }
  return absl::StrFormat(R"(tests="%d" failures="%d" errors="0" skipped="%d")",
                         counts[0] + counts[1] + counts[2], counts[TestCase::kFailed],
                         counts[TestCase::kSkipped]);
}

void AppendSuite(const Suite& suite, std::string& xml) {
  absl::StrAppendFormat(&xml, " <testsuite name=\"%s\" %s time=\"%.3f\">\n", XmlText(suite.name),
                        Counts({&suite, 1}), suite.seconds);
  for (const TestCase& each : suite.cases) {
    absl::StrAppendFormat(&xml, R"(  <testcase classname="cumemshim: %s" name="%s" time="0">)",
                          XmlText(suite.name), each.name);
    if (each.outcome != TestCase::kPassed) {
      absl::StrAppendFormat(&xml, R"(<%1$s message="%2$s">%3$s</%1$s>)",
                            each.outcome == TestCase::kFailed ? "failure" : "skipped",
                            XmlText(each.lines[0]), XmlText(each.lines));
    }
    xml += "</testcase>\n";
  }
  absl::StrAppend(&xml, "  <system-out>", XmlText(suite.output), "</system-out>\n </testsuite>\n");
}

}  // namespace

std::string ToJunit(const Summary& summary) {
  std::vector<Suite> suites;
  suites.reserve(summary.processes.size() + 1);
  for (const Report& report : summary.processes) suites.push_back(SuiteOf(report));
  if (!summary.IsOneProcess())
    suites.push_back({.name = "all processes", .output = ToLines(summary, Detail::kBrief)});
  TestCase observed{"observed"};
  if (HasName(summary.failed_gates, "unobserved"))
    observed = {"observed",
                TestCase::kFailed,
                {"a gate is set, and not all that used CUDA was seen to its end"}};
  suites.back().cases.push_back(observed);

  std::string xml =
      absl::StrCat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"cumemshim\" ",
                   Counts(suites), ">\n");
  for (const Suite& suite : suites) AppendSuite(suite, xml);
  return xml + "</testsuites>\n";
}

}  // namespace cumemshim

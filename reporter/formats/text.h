// This header writes the text report, and the parts of it that are printed as events happen.
//
// The shim and the command print these, and the HTML, JUnit and Markdown reports embed them. They
// have no shared state and take no lock.
#pragma once

#include <span>
#include <string>

#include "pool/base/units.h"
#include "reporter/formats/lines.h"
#include "reporter/model/summary.h"

namespace cumemshim {

// The brief report is for stderr, and shows the largest few findings of each kind. The full report
// shows them all, with whole stacks.
enum class Detail { kBrief, kFull };

// Returns one process's report: the verdict, the findings, the tables and the result line.
std::string ToText(const Report& report, Detail detail);
// Returns a job's report, with its outliers, or the process's own if the summary has only one.
std::string ToText(const Summary& summary, Detail detail);
// These return the same reports as lines, which have not yet been made printable or prefixed.
Lines ToLines(const Report& report, Detail detail);
Lines ToLines(const Summary& summary, Detail detail);
// Returns the lines of a job's report, even if the job has only one process.
Lines JobLines(const Summary& summary, Detail detail);
// Returns what changed between two runs, for `cumemshim diff`.
std::string DiffText(const Report& before, const Report& after, Limit tolerance);
// Returns the line that scripts grep, "result=fail leaks=1 leaked_bytes=...", for all the reports
// together.
std::string ResultLine(const std::string& verdict, std::span<const Report> reports);

// The shim also prints the following parts as events happen.

// Returns one line that says what happened.
std::string Headline(const EventReport& event);
// Returns the headline, the location and `remark` as one line, for a failure that needs no more.
std::string OneLineEvent(const EventReport& event, const std::string& remark);
// Adds the headline, with the stacks that go with it.
void AddEvent(const EventReport& event, Detail detail, Lines& lines);
// Adds who held the memory at the event, and what would free some.
void AddOomContext(const EventReport& event, Lines& lines);
void AddWayToSurvive(const OomContextReport& oom_context, Lines& lines);

// These are defined in text_frameworks.cc.
void AddFrameworkPeaks(const Report& report, Detail detail, Lines& lines);
void AddFrameworkContext(const OomContextReport& oom_context, Lines& lines);
void AddKeeper(const GrowthFinding& growth, Lines& lines);
// Adds the growing sites, except for those that were already `shown` as leaks.
void AddGrowth(const Report& report, Detail detail, Lines& lines,
               const std::vector<const Finding*>& shown = {});

// Adds only the two largest growing sites and the time left, for a message that is about something
// else.
void AddLargestGrowth(const Report& report, Lines& lines);

// The remaining parts are used only inside formats/. Each appends to `lines`, and adds nothing if
// it has nothing to say.

// These are defined in text_findings.cc. AddFindings adds the leaks and the
// growth, and AddLeaks returns the leaks that it showed.
void AddFindings(const Report& report, Detail detail, Lines& lines);
std::vector<const Finding*> AddLeaks(const Report& report, Detail detail, Lines& lines);
void AddTrends(const Report& report, Detail detail, Lines& lines);
// Returns the end of a leak's line, which says whether it is lost.
std::string ReferenceRemark(const Finding& leak);
void AddStack(const Origin& origin, Detail detail, Lines& lines);
void AddSuppressionLine(const char* type, const Finding& finding, Lines& lines);

// These are defined in text_baseline.cc.
void AddRegression(const Report& report, Detail detail, Lines& lines);
void AddGateNotes(const Report& report, Lines& lines);
void AddUnusedSuppressions(const std::vector<SuppressionReport>& suppressions, Lines& lines);

// These are defined in text_events.cc, text_driver.cc and text_notes.cc.
// Returns the OOM that the program did not recover from, if the program then failed or died.
const EventReport* FatalOom(const Report& report);
void AddEvents(const Report& report, Detail detail, Lines& lines);
void AddSpills(const Report& report, Detail detail, Lines& lines);
void AddReclaims(const Report& report, Lines& lines);
void AddDriverNotes(const Report& report, Detail detail, Lines& lines);
void AddPeaks(const Report& report, Detail detail, Lines& lines);
void AddNotes(const Report& report, Detail detail, Lines& lines);

// These are defined in text_tables.cc. `moment` is the heading of a GPU's second column, such as
// "at exit". AddRamSummary gives the rows of the RAM table as one sentence.
// With `folds_driver`, the driver's own memory takes one row.
void AddGpuTable(const DeviceReport& device, const char* moment, Lines& lines,
                 bool folds_driver = false);
void AddRamTable(const SystemReport& system, Lines& lines);
void AddRamSummary(const SystemReport& system, Lines& lines);

}  // namespace cumemshim

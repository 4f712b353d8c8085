// Parses the command line of `cumemshim`, and calls the subcommand.
#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "reporter/formats/json.h"
#include "reporter/io/report_paths.h"
#include "tools/command/child_process.h"
#include "tools/command/commands.h"
#include "tools/command/doctor/probe.h"
#include "tools/command/help.h"

namespace cumemshim {
namespace {

constexpr const char* kExamples = R"(Examples:
  cumemshim run ./app
  cumemshim report report.json
  cumemshim diff main.json branch.json
  cumemshim top
  cumemshim doctor
Each command has its own --help.)";

constexpr const char* kRunExamples = R"(Examples:
  cumemshim run --budget 4GiB --report out/report.html python train.py
  cumemshim run --fail-on lost,growth --report junit.xml --report gpu.md ./tests
  cumemshim run --report job.json torchrun --nproc-per-node 8 train.py
Each flag is also a variable: --fail-on is CUMEMSHIM_FAIL_ON, and so on.
The status is the program's. It is 86 if that is 0 and a gate fails, and 2 for
a bad flag or file.)";

constexpr const char* kReportExamples = R"(Examples:
  cumemshim report 4211             # who holds the memory of process 4211 now
  cumemshim report                  # this user's running and killed processes
  cumemshim report job.rank*.json   # one summary, with the outliers
  cumemshim report -o report.html job.json
  cumemshim report --format markdown job.json >> "$GITHUB_STEP_SUMMARY")";

constexpr const char* kDiffExamples = R"(Examples:
  cumemshim diff main.json branch.json
  cumemshim diff --tolerance 5% old.json new.json   # 86 if a peak rose by more
  cumemshim report -o warm.json 4211                # and some time later:
  cumemshim diff warm.json 4211                     # what it has gained since)";

constexpr const char* kFormatWords =
    "text, json, html, junit, markdown, openmetrics, pprof or trace";

constexpr const char* kTopExamples = R"(Examples:
  cumemshim top
  cumemshim top --once > now.txt)";

void AddSettingFlags(CLI::App& run, Variables& flags) {
  for (const SettingInfo& setting : AllSettings()) {
    const std::string variable = std::string(kSettingPrefix) + setting.name;
    const std::string flag = absl::StrReplaceAll(absl::AsciiStrToLower(setting.name), {{"_", "-"}});
    const auto set = [&flags, variable](const std::string& value) {
      // Every --report counts, and of any other flag the last one does.
      const bool adds = variable == "CUMEMSHIM_REPORT" && flags.contains(variable);
      flags[variable] = adds ? flags[variable] + "," + value : value;
    };
    run.add_option("--" + flag)
        ->description(setting.description)
        ->each(set)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->group(setting.heading)
        ->type_name(setting.placeholder);
  }
}

// Returns where the flags of `run` end, which is at "--" or at the program's name. Each of its
// flags but --help takes a value.
char** EndOfRunFlags(char** word, char** end) {
  while (word != end && **word == '-' && *word != std::string("--")) {
    const std::string flag = *word++;
    if (word != end && flag != "-h" && flag != "--help" && flag.find('=') == std::string::npos)
      ++word;
  }
  return word;
}

// Returns a message about the first mistyped command or flag, or an empty string.
std::string FindTypo(const CLI::App& app, const std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with('-')) return "";
  const std::vector<const CLI::App*> commands =
      app.get_subcommands([&](const CLI::App* command) { return command->get_name() == words[0]; });
  if (commands.empty()) return DescribeUnknownCommand(app, words[0]);
  for (const std::string& word : words) {
    if (word == "--") break;
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") && commands[0]->get_option_no_throw(flag) == nullptr)
      return DescribeUnknownFlag(*commands[0], flag);
  }
  return "";
}

// A shell leaves the ~ of "--output=~/report.html" alone.
std::string WithHome(std::string path) {
  const char* const home = std::getenv("HOME");
  if (ExpandHome(path, home != nullptr ? home : "")) return path;
  throw CLI::ValidationError(path + " starts with ~, but HOME is not set");
}

int Main(int argc, char** argv) {
  CLI::App app("An exact ledger, budgets and leak reports for a CUDA program's GPU memory.",
               "cumemshim");
  app.formatter_fn([](const CLI::App* command, const std::string& /*name*/,
                      CLI::AppFormatMode /*mode*/) { return FormatHelp(*command); });
  app.footer(kExamples);
  app.set_version_flag("--version", "cumemshim " CUMEMSHIM_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return JoinLines({std::string(error.what()) + "; see cumemshim --help"});
  });

  Variables flags;
  CLI::App* const run = app.add_subcommand("run", "Run a program under the shim");
  AddSettingFlags(*run, flags);
  std::vector<std::string> program;  // The parser knows of it only for the help.
  run->add_option("PROGRAM", program, "the program and its arguments; a -- may come first");
  run->footer(kRunExamples);

  ReportRequest request;
  std::string format;
  CLI::App* const report = app.add_subcommand(
      "report", "Print or convert the report of a process or a file; several are merged");
  report
      ->add_option("--format", format,
                   std::string(kFormatWords) + " (default: by the output's extension, or text)")
      ->type_name("FORMAT");
  report->add_option("-o,--output", request.output, "the file to write (default: -, for stdout)")
      ->transform(WithHome)
      ->type_name("FILE");
  report->add_flag("--each", request.each, "in text, print each process before their summary");
  report->add_flag("--full", request.full, "for a pid, print every finding with its whole stack");
  report
      ->add_option("SOURCE", request.sources,
                   "pids, JSON reports, state files, or folders of such files; - is standard "
                   "input (default: the state folder)")
      ->transform(WithHome);
  report->footer(kReportExamples);

  std::string old_file;
  std::string new_file;
  std::string tolerance;
  CLI::App* const diff =
      app.add_subcommand("diff", "Show what changed between two reports, by call site");
  diff->add_option("OLD", old_file, "a JSON report, a state file or a pid")
      ->transform(WithHome)
      ->required();
  diff->add_option("NEW", new_file, "another")->transform(WithHome)->required();
  diff->add_option("--tolerance", tolerance, "fail if a peak rose by more than this share or size")
      ->type_name("SIZE");
  diff->footer(kDiffExamples);

  std::string state_dir;
  double interval = 1;
  bool once = false;
  CLI::App* const top = app.add_subcommand("top", "Watch this user's processes");
  top->add_option("--state-dir", state_dir, "the folder of their state files")
      ->transform(WithHome)
      ->type_name("FOLDER");
  top->add_option("--interval", interval, "seconds between updates (default: 1)")
      ->check(CLI::Range(0.1, 3600.0).description(""))
      ->type_name("SECONDS");
  top->add_flag("--once", once, "print one table, as when the output is not a terminal");
  top->footer(kTopExamples);

  std::string pid;
  CLI::App* const warm =
      app.add_subcommand("warm", "Say that a process has warmed up: only later growth counts");
  warm->add_option("PID", pid, "a running process under the shim")->required();
  warm->footer("");

  CLI::App* const schema = app.add_subcommand("schema", "Print the JSON Schema of the reports");
  schema->footer("");
  CLI::App* const doctor =
      app.add_subcommand("doctor", "Check that the shim works on this machine's GPU");
  std::string record;
  doctor->add_option("--record", record, "also save what a test needs to replay this machine")
      ->transform(WithHome)
      ->type_name("FILE");
  doctor->footer("");
  std::string task;
  std::string folder;
  CLI::App* const probe = app.add_subcommand("probe")->group("");
  probe->add_option("TASK", task)->required();
  probe->add_option("FOLDER", folder)->required();

  std::string binary;
  CLI::App* const lines = app.add_subcommand("lines")->group("");
  lines->add_option("FILE", binary)->required();

  // The program's arguments bypass the parser, which would read "[a,b]" as a list.
  char** const end = argv + argc;
  char** const flags_end =
      argc > 1 && argv[1] == std::string("run") ? EndOfRunFlags(argv + 2, end) : end;
  if (const std::string typo = FindTypo(app, {argv + 1, flags_end}); !typo.empty()) {
    PrintMessage({typo});
    return kUsageStatus;
  }
  try {
    app.parse(static_cast<int>(flags_end - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  if (report->parsed()) {
    std::string& output = request.output;
    if (output == "-") output.clear();
    const std::optional<ReportFormat> chosen = !format.empty()  ? FormatNamed(format)
                                               : output.empty() ? ReportFormat::kText
                                                                : FormatOfPath(output);
    if (chosen) return ReportCommand(request, *chosen);
    PrintMessage({"\"" + (format.empty() ? output : format) + "\" names no format; give --format " +
                  kFormatWords});
    return kUsageStatus;
  }
  if (diff->parsed()) return DiffCommand(old_file, new_file, tolerance);
  if (top->parsed()) return TopCommand(state_dir, interval, once);
  if (warm->parsed()) return WarmCommand(pid);
  if (schema->parsed()) return PrintOutput(JsonSchema(), /*is_text=*/false) ? 0 : kUsageStatus;
  if (doctor->parsed()) return DoctorCommand(record);
  if (probe->parsed()) return ProbeCommand(task, folder);
  if (lines->parsed()) return LinesCommand(binary);
  program.assign(flags_end, end);
  if (!program.empty() && program[0] == "--") program.erase(program.begin());
  if (program.empty()) {
    PrintMessage({"give a program to run, as in: cumemshim run ./app"});
    return kUsageStatus;
  }
  return RunCommand(flags, program);
}

}  // namespace
}  // namespace cumemshim

int main(int argc, char** argv) {
  cumemshim::ExitOnSignalsIfInit();
  try {
    return cumemshim::Main(argc, argv);
  } catch (const std::exception& failure) {
    cumemshim::PrintMessage({std::string("error: ") + failure.what()});
    return cumemshim::kUsageStatus;
  }
}

// The command line of `cumemshim`.
#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "tools/command/commands.h"
#include "tools/command/doctor_probe.h"

namespace cumemshim {
namespace {

constexpr const char* kExamples = R"(Examples:
  cumemshim run -- ./app
  cumemshim run --budget 4GiB --fail-on leak --report report.json -- python train.py
  cumemshim report report.json
  cumemshim report        # this user's running and killed processes
  cumemshim doctor)";

void AddSettingFlags(CLI::App& run, Variables& flags) {
  for (const SettingInfo& setting : AllSettings()) {
    const std::string variable = std::string(kSettingPrefix) + setting.name;
    const std::string flag = absl::StrReplaceAll(absl::AsciiStrToLower(setting.name), {{"_", "-"}});
    run.add_option_function<std::string>(
           "--" + flag, [&flags, variable](const std::string& value) { flags[variable] = value; },
           variable + ": " + setting.description)
        ->type_name(setting.placeholder);
  }
}

int Main(int argc, char** argv) {
  CLI::App app("An exact ledger, budgets and leak reports for a CUDA program's GPU memory.",
               "cumemshim");
  app.footer(kExamples);
  app.set_version_flag("--version", "cumemshim " CUMEMSHIM_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return JoinLines({std::string(error.what()) + "; see cumemshim --help"});
  });

  Variables flags;
  std::vector<std::string> program;
  CLI::App* const run = app.add_subcommand("run", "Run a program under the shim");
  AddSettingFlags(*run, flags);
  run->add_option("PROGRAM", program, "the program and its arguments, after --");
  run->positionals_at_end();

  std::vector<std::string> files;
  std::string format = "text";
  CLI::App* const report =
      app.add_subcommand("report", "Print JSON reports and state files, with whole stacks");
  report->add_option("--format", format, "the format to print")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case));
  report->add_option("FILE", files,
                     "reports from CUMEMSHIM_REPORT, state files, or folders of state files "
                     "(default: the state folder)");

  CLI::App* const doctor =
      app.add_subcommand("doctor", "Check that the shim works on this machine's GPU");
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
  char** const dashes =
      argc > 1 && argv[1] == std::string("run") ? std::find(argv, end, std::string("--")) : end;
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  if (report->parsed()) {
    return ReportCommand(files, format == "json" ? ReportFormat::kJson : ReportFormat::kText);
  }
  if (doctor->parsed()) return DoctorCommand();
  if (probe->parsed()) return ProbeCommand(task, folder);
  if (lines->parsed()) return LinesCommand(binary);
  if (!program.empty() || end - dashes < 2) {
    Say({"give the program after --, as in: cumemshim run -- ./app"});
    return kUsageStatus;
  }
  return RunCommand(flags, {dashes + 1, end});
}

}  // namespace
}  // namespace cumemshim

int main(int argc, char** argv) {
  try {
    return cumemshim::Main(argc, argv);
  } catch (const std::exception& failure) {
    cumemshim::Say({std::string("error: ") + failure.what()});
    return cumemshim::kUsageStatus;
  }
}

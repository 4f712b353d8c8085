#include "tests/e2e/harness.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

namespace e2e {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kSecondsBeforeHung = 300;
bool on_gpu = false;
// The folder of a cross build.
std::string emulated_root;
// The folder of another build for this machine, such as one with a sanitizer.
std::string other_root;

// The emulator is a program of this machine, and must not be given the preloads itself.
void Emulate(Arguments& arguments, Environment& environment) {
  if (emulated_root.empty() || !arguments[0].starts_with(emulated_root)) return;
  Arguments emulator = {"qemu-aarch64", "-L", emulated_root + "/sysroot"};
  environment["LD_LIBRARY_PATH"] += ":" + emulated_root + "/gcc";
  for (const char* name : {"LD_PRELOAD", "LD_LIBRARY_PATH"}) {
    emulator.insert(emulator.end(), {"-E", name + ("=" + environment[name])});
    environment.erase(name);
  }
  arguments.insert(arguments.begin(), emulator.begin(), emulator.end());
}

const fs::path& Scratch() {
  static const fs::path scratch = [] {
    std::string name = fs::temp_directory_path() / "cumemshim-test-XXXXXX";
    return fs::path(mkdtemp(name.data()));
  }();
  return scratch;
}

[[noreturn]] void Exec(const Arguments& arguments, const Environment& environment,
                       const fs::path& folder) {
  fs::current_path(folder);
  dup2(open("stdout", O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open("stderr", O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> argv;
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  alarm(kSecondsBeforeHung);
  execvp(argv[0], argv.data());
  _exit(127);
}

void ExpectAddsUp(const Json& moment) {
  const auto sum = [&](std::initializer_list<const char*> rows) {
    std::uint64_t total = 0;
    for (const char* row : rows) total += Number(moment.at("breakdown").at(row));
    return total;
  };
  const auto reserved = sum({"in_use", "framework_cache", "pool_idle", "shim_cache", "rounding"});
  EXPECT_EQ(moment.at("in_use"), sum({"in_use"}));
  EXPECT_EQ(moment.at("reserved"), reserved);
  EXPECT_EQ(moment.at("committed"),
            reserved + sum({"context", "code", "local_memory", "objects", "unattributed"}));
}

}  // namespace

bool OnGpu() { return on_gpu; }

bool CanMount() {
  return RunPlain({"unshare", "-rm", "mount", "-t", "tmpfs", "none", "."}).status == 0;
}

std::string Root() {
  if (!emulated_root.empty()) return emulated_root;
  if (!other_root.empty()) return other_root;
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path().parent_path();
}
std::string Program(const std::string& name) { return Root() + "/tests/bin/" + name; }
std::string Library() { return Root() + "/lib/libcumemshim.so"; }
std::string Command() { return Root() + "/bin/cumemshim"; }

std::string PythonHome(const std::string& version) {
  return (emulated_root.empty() ? DEPS_DIR : emulated_root) + "/python/" + version;
}

fs::path NewFolder() {
  static int count = 0;
  fs::path folder = Scratch() / std::to_string(++count);
  fs::create_directory(folder);
  return folder;
}

std::string ReadText(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string NewFile(const std::string& contents) {
  const fs::path path = NewFolder() / "file";
  std::ofstream(path) << contents;
  return path;
}

Outcome RunPlain(Arguments arguments, Environment environment) {
  if (!OnGpu()) {
    environment.try_emplace("LD_LIBRARY_PATH", Root() + "/tests/sim");
    environment["LD_PRELOAD"] += ":" + Root() + "/tests/sim/libsimkernel.so";
  }
  environment.try_emplace("CUMEMSHIM_STATE_DIR", "state");
  Emulate(arguments, environment);
  const fs::path folder = NewFolder();
  const pid_t child = fork();
  if (child == 0) Exec(arguments, environment, folder);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          ReadText(folder / "stdout"), ReadText(folder / "stderr"), folder};
}

Outcome RunShimmed(const Arguments& arguments, Environment environment) {
  environment.try_emplace("LD_PRELOAD", Library());
  environment.try_emplace("CUMEMSHIM_REPORT", "exit.json");
  Outcome outcome = RunPlain(arguments, environment);
  if (std::getenv("SHOW_REPORTS") != nullptr) std::fputs(outcome.err.c_str(), stdout);
  return outcome;
}

Environment Behind(const std::string& library, Environment settings) {
  settings["LD_PRELOAD"] = Library() + ":" + library;
  return settings;
}

Outcome RunScenario(const std::string& name, const Environment& environment) {
  Outcome outcome = RunShimmed({Program("scenarios"), name}, environment);
  // Without this, a test that only looks for the absence of a message would pass after a crash.
  constexpr int kNoSuchScenario = 64;
  constexpr int kFailedCheck = 70;
  constexpr int kCannotStart = 127;
  const bool crashed = outcome.status > 128 && outcome.status != 128 + SIGKILL;
  EXPECT_FALSE(crashed || outcome.status == kNoSuchScenario || outcome.status == kFailedCheck ||
               outcome.status == kCannotStart)
      << name << " ended with status " << outcome.status << ":\n"
      << outcome.err;
  return outcome;
}

Outcome RunToAbort(const std::string& name, const Environment& environment) {
  Outcome outcome = RunShimmed({Program("scenarios"), name}, environment);
  EXPECT_EQ(outcome.status, 128 + SIGABRT) << outcome.err;
  return outcome;
}

Outcome RunExactly(const std::string& name, const Environment& environment) {
  Outcome outcome = RunScenario(name, environment);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  outcome.ExpectCommittedEqualsNvml();
  return outcome;
}

Outcome RunWatched(Arguments arguments, Environment environment) {
  arguments.insert(arguments.begin(), Program("watch"));
  environment.try_emplace("SIMGPU_SHARED", "card");
  return RunShimmed(arguments, environment);
}

Outcome Cumemshim(Arguments arguments, const Environment& environment) {
  arguments.insert(arguments.begin(), Command());
  return RunPlain(arguments, environment);
}

Json StateOf(const Outcome& run) {
  const Outcome printed = RunPlain({Command(), "report", "--format", "json", run.folder / "state"});
  if (printed.status != 0) throw std::runtime_error(printed.err + run.err);
  return Json::parse(printed.out);
}

Environment OnBoard(const std::string& board, Environment settings) {
  const std::string root = NewFolder();
  if (board.starts_with("orin")) std::filesystem::create_directories(root + "/sys/module/nvgpu");
  settings.insert({{"SIMGPU_BOARD", board},
                   {"SIMGPU_MIB", "7620"},
                   {"SIMGPU_ROOT", root},
                   {"CUMEMSHIM_SYSTEM_ROOT", root},
                   {"TORCH_FOLDER", Program("")}});
  return settings;
}

Environment Budget(const std::string& size) { return {{"CUMEMSHIM_BUDGET", size}}; }

std::string Mode() {
  const char* const mode = std::getenv("CUMEMSHIM_POOL");
  return mode != nullptr ? mode : "track";
}

bool DefersFrees() {
  const char* const frees = std::getenv("CUMEMSHIM_POOL_FREE");
  return frees != nullptr && std::string(frees) == "defer";
}

Environment Tracked(Environment settings) {
  settings["CUMEMSHIM_POOL"] = "track";
  settings["CUMEMSHIM_POOL_FREE"] = "wait";
  return settings;
}

std::uint64_t Outcome::Fact(const std::string& name) const {
  const std::size_t at = ("\n" + out).rfind("\n" + name + "=");
  if (at == std::string::npos) throw std::runtime_error("no fact " + name + " in:\n" + out + err);
  return std::stoull(out.substr(at + name.size() + 1));
}

Json Outcome::Report(const std::string& name) const {
  const std::string text = ReadText(folder / (name + ".json"));
  if (text.empty()) throw std::runtime_error("no report " + name + " after:\n" + err);
  Json report = Json::parse(text);
  for (const Json& device : report.at("devices")) {
    ExpectAddsUp(device.at("now"));
    ExpectAddsUp(device.at("at_peak"));
    EXPECT_EQ(device.at("at_peak").at("committed"), device.at("peak").at("committed"));
  }
  return report;
}

Json Outcome::Now(const std::string& checkpoint, int device) const {
  return Report(checkpoint).at("devices").at(device).at("now");
}

void Outcome::ExpectCommittedEqualsNvml() const {
  int compared = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (file.extension() != ".nvml") continue;
    const Json devices = Report(file.stem()).at("devices");
    std::ifstream figures(file);
    for (std::uint64_t device = 0, used = 0; figures >> used; ++device, ++compared) {
      EXPECT_EQ(devices.at(device).at("committed_source"), "kernel");
      EXPECT_EQ(devices.at(device).at("now").at("committed"), used) << "at " << file.stem();
    }
  }
  EXPECT_GT(compared, 0) << err;
}

int CountOf(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

std::uint64_t Number(const Json& value) { return value.get<std::uint64_t>(); }

Json AtLine(const Json& list, std::uint64_t line) {
  for (const Json& entry : list) {
    const Json& user = entry.at("user_frame");
    if (!user.is_null() && entry.at("stack").at(Number(user)).at("line") == line) return entry;
  }
  throw std::runtime_error("nothing at line " + std::to_string(line) + " in " +
                           list.dump().substr(0, 2000));
}

Json WithField(const Json& list, const std::string& field, const Json& value) {
  for (const Json& entry : list) {
    if (entry.at(field) == value) return entry;
  }
  throw std::runtime_error("no " + field + " " + value.dump() + " in " +
                           list.dump().substr(0, 2000));
}

}  // namespace e2e

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  e2e::on_gpu = argc > 1 && std::string(argv[1]) == "--gpu";
  if (argc > 2 && std::string(argv[1]) == "--emulate") e2e::emulated_root = argv[2];
  if (argc > 2 && std::string(argv[1]) == "--root") e2e::other_root = argv[2];
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(e2e::Scratch());
  return status;
}

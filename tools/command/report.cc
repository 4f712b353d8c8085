#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <unistd.h>
#include <filesystem>
#include "reporter/formats/json.h"
#include "reporter/report_file.h"
#include "reporter/state/state_folder.h"
#include "reporter/state/state_reader.h"
#include "tools/command/commands.h"

namespace cumemshim {
namespace {

constexpr Bytes kLargestReport = kGiB;

// Passes over those that are still being made.
std::vector<std::string> StateFilesIn(const std::string& folder) {
  std::vector<std::string> files = FilesIn(folder, kStateExtension);
  std::erase_if(files, [](const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    return !IsStateFile(file);
  });
  return files;
}

std::string StateFolder() {
  const std::string chosen = ParseSettings(OurVariables(environ)).settings.state_dir;
  return chosen.empty() ? DefaultStateFolder() : chosen;
}

}  // namespace

Report LoadReport(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw BadReport(std::strerror(errno));
  if (IsStateFile(file)) return ReportOfState(ReadState(file), LinesOf);
  std::string text;
  if (!ReadAll(file.get(), kLargestReport, text)) throw BadReport(std::strerror(errno));
  if (text.size() > kLargestReport) {
    throw BadReport("it is over the limit of " + FormatBytes(kLargestReport));
  }
  return FromJson(text);
}

int ReportCommand(std::vector<std::string> paths, ReportFormat format) {
  const bool by_default = paths.empty();
  if (by_default) paths.push_back(StateFolder());
  int status = 0;
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code ignored;
    const bool is_folder = by_default || std::filesystem::is_directory(path, ignored);
    const std::vector<std::string> found = is_folder ? StateFilesIn(path) : std::vector{path};
    if (found.empty()) {
      Say({"there is no state file in " + path});
      status = kUsageStatus;
    }
    files.insert(files.end(), found.begin(), found.end());
  }

  for (const std::string& path : files) {
    try {
      std::fputs(Render(LoadReport(path), format).c_str(), stdout);
    } catch (const BadReport& problem) {
      Say({"cannot read " + path + ": " + problem.what()});
      status = kUsageStatus;
    }
  }
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  Say({std::string("cannot write the output: ") + std::strerror(errno)});
  return kUsageStatus;
}

}  // namespace cumemshim

#include "tools/command/report_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>

#include "absl/strings/str_cat.h"
#include "reporter/findings/merge.h"
#include "reporter/formats/json.h"
#include "reporter/state/state_folder.h"
#include "reporter/state/state_reader.h"
#include "tools/command/commands.h"

namespace cumemshim {

// Pids are used again, so the folder may have several files of one. The newest is meant.
Descriptor OpenStateOf(const std::string& pid, int access) {
  std::map<std::int64_t, std::string> by_last_change;
  const std::string folder = StateFolder();
  for (const std::string& path : StateFilesIn(folder)) {
    if (!path.starts_with(absl::StrCat(folder, "/", kStatePrefix, pid, "-"))) continue;
    if (const std::optional<StateLabel> label = ReadLabel(OpenOwnFile(path, O_RDONLY)))
      by_last_change[label->last_change] = path;
  }
  if (!by_last_change.empty()) return OpenOwnFile(by_last_change.rbegin()->second, access);
  throw BadFile(absl::StrCat("there is no such file, and ", folder,
                             " has no state of a process with that pid; cumemshim top lists "
                             "those that are using CUDA under the shim"));
}

bool IsPid(const std::string& source) {
  return !source.empty() && source.find_first_not_of("0123456789") == std::string::npos &&
         access(source.c_str(), F_OK) != 0;
}

Summary LoadReport(const std::string& source) {
  const Descriptor file = IsPid(source)   ? OpenStateOf(source, O_RDONLY)
                          : source == "-" ? Descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0))
                                          : Descriptor(open(source.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw BadFile(std::strerror(errno));
  if (IsStateFile(file)) return SummaryOf(ReportOfState(ReadState(file), ReadDwarfLines));
  return FromJson(ReadTextFile(file.get(), kMaxReportBytes));
}

std::string StateFolder() {
  const std::string chosen = ParseSettings(OurVariables(environ)).settings.state_dir;
  return chosen.empty() ? DefaultStateFolder() : chosen;
}

std::vector<std::string> StateFilesIn(const std::string& folder) {
  std::vector<std::string> files = FilesIn(folder, kStateExtension);
  std::erase_if(files, [&](const std::string& path) {
    // Anyone can make a folder of the default's name, or put a file in a shared one.
    if (folder == DefaultStateFolder() || folder == StateFolder())
      return !IsStateFile(OpenOwnFile(path, O_RDONLY));
    return !IsStateFile(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
  });
  return files;
}

}  // namespace cumemshim

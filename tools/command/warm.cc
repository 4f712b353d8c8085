// `cumemshim warm` marks the end of a running process's warm-up. The process has its state file
// mapped, so it sees the mark at its next report.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "pool/region/region.h"
#include "reporter/state/state_reader.h"
#include "tools/command/commands.h"
#include "tools/command/report_files.h"

namespace cumemshim {

int WarmCommand(const std::string& pid) {
  try {
    const Descriptor file = OpenStateOf(pid, O_RDWR);
    if (!file) throw BadFile(std::strerror(errno));
    const ProcessState state = ReadState(file);
    if (!state.alive) throw BadFile("it has ended");
    if (state.snapshot.is_legacy) throw BadFile("it runs under an older cumemshim");
    const std::uint64_t work = state.snapshot.progress.Work();
    if (pwrite(file.get(), &work, sizeof(work), offsetof(Region, warm_up)) < 0)
      throw BadFile(std::strerror(errno));
  } catch (const BadFile& problem) {
    PrintMessage({"cannot mark process " + pid + ": " + problem.what()});
    return kUsageStatus;
  }
  PrintMessage({"only what process " + pid + " makes from now on can count as growth"});
  return 0;
}

}  // namespace cumemshim

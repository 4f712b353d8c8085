#include "shim/process/report_paths.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace cumemshim {
namespace {

// As torchrun, Open MPI, MPICH and Slurm give it. A launcher inside Slurm knows better than Slurm.
unsigned Rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* const value = std::getenv(name);
    if (unsigned rank = 0; value != nullptr && absl::SimpleAtoi(value, &rank)) return rank;
  }
  return 0;
}

}  // namespace

std::string AbsolutePath(const std::string& path) {
  std::string folder(PATH_MAX, '\0');
  if (path.starts_with('/') || getcwd(folder.data(), folder.size()) == nullptr) return path;
  return absl::StrCat(folder.c_str(), "/", path);
}

std::string ExpandReportPath(const std::string& pattern) {
  utsname host{};
  uname(&host);
  return AbsolutePath(absl::StrReplaceAll(pattern, {{"%p", absl::StrCat(getpid())},
                                                    {"%r", absl::StrCat(Rank())},
                                                    {"%h", host.nodename},
                                                    {"%%", "%"}}));
}

std::string WhyUnwritable(const std::string& path) {
  struct stat status {};
  const bool in_place = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  if (S_ISDIR(status.st_mode)) return std::strerror(EISDIR);
  const std::string target = in_place ? path : path.substr(0, path.rfind('/') + 1);
  return access(target.c_str(), W_OK) == 0 ? "" : std::strerror(errno);
}

}  // namespace cumemshim

#include <cerrno>
#include <cstring>

#include "reporter/formats/json.h"
#include "reporter/report_file.h"
#include "tools/command/commands.h"

namespace cumemshim {
namespace {

constexpr Bytes kLargestReport = kGiB;

}  // namespace

Report LoadReport(const std::string& path) {
  std::string text;
  if (!ReadFile(path, kLargestReport, text)) throw BadReport(std::strerror(errno));
  if (text.size() > kLargestReport) {
    throw BadReport("it is over the limit of " + FormatBytes(kLargestReport));
  }
  return FromJson(text);
}

int ReportCommand(const std::vector<std::string>& files, ReportFormat format) {
  int status = 0;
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

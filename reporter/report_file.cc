#include "reporter/report_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "reporter/formats/json.h"
#include "reporter/formats/text.h"

namespace cumemshim {
namespace {

int WriteTo(const std::string& path, int flags, std::string_view contents) {
  const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | flags, 0666);
  if (fd < 0) return errno;
  const int error = WriteAll(fd, contents) ? 0 : errno;
  return close(fd) == 0 || error != 0 ? error : errno;
}

}  // namespace

std::string Render(const Report& report, ReportFormat format) {
  return format == ReportFormat::kJson ? ToJson(report) : ToText(report, Detail::kFull);
}

int WriteFileAtomically(const std::string& path, std::string_view contents) {
  // Renaming would replace a device, a pipe or a link such as /dev/stdout.
  if (struct stat status{}; lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    const bool is_stream = path.starts_with("/dev/") || path.starts_with("/proc/");
    return WriteTo(path, is_stream ? O_APPEND : O_CREAT | O_TRUNC, contents);
  }
  const std::string temporary = absl::StrCat(path, ".", syscall(SYS_gettid), ".tmp");
  unlink(temporary.c_str());
  int error = WriteTo(temporary, O_CREAT | O_EXCL, contents);
  if (error == 0 && rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) unlink(temporary.c_str());
  return error;
}

bool WriteAll(int fd, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(fd, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

bool ReadAll(int fd, std::size_t most, std::string& contents) {
  std::string buffer(64 * kKiB, '\0');
  while (contents.size() <= most) {
    const ssize_t got = read(fd, buffer.data(), buffer.size());
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return false;
    if (got > 0) contents.append(buffer, 0, got);
  }
  return true;
}

bool ReadFile(const std::string& path, std::size_t most, std::string& contents) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  const absl::Cleanup closer = [fd] { close(fd); };
  return ReadAll(fd, most, contents);
}

}  // namespace cumemshim

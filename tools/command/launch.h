// What a program needs in order to start under the shim.
#pragma once

#include <filesystem>

namespace cumemshim {

// Where the processes of a run leave their reports. It goes, with its contents, when this does.
class RunFolder {
 public:
  RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Sets this process's environment so that its children run under the shim.
void Preload(const std::filesystem::path& run_folder);

}  // namespace cumemshim

#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "pool/region/site_table.h"

namespace cumemshim {

// Turns addresses into a module and an offset while the module is still loaded.
class ModuleMap {
 public:
  explicit ModuleMap(SiteTable& sites) : sites_(sites) {}

  // `frames` has room for as many as there are addresses.
  void Translate(std::span<const std::uintptr_t> addresses, Frame* frames);

 private:
  struct Range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::uintptr_t load_bias = 0;
    ModuleId module = ModuleId::kUnknown;
  };

  void Reload(std::uint64_t generation);

  SiteTable& sites_;
  std::mutex mutex_;
  std::uint64_t generation_ = 0;
  std::vector<Range> ranges_;  // Sorted.
};

// The absolute path of the file that is mapped at `address`, or an empty string.
std::string MappedFileAt(std::uintptr_t address);

}  // namespace cumemshim

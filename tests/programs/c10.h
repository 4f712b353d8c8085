#pragma once

#include <cstddef>
#include <cstdint>

namespace c10 {

struct Device {
  std::int8_t type;
  std::int8_t index;
};

__attribute__((visibility("default"))) void reportMemoryUsageToProfiler(
    void* block, std::int64_t size, std::size_t allocated, std::size_t reserved, Device device);

}  // namespace c10

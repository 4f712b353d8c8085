// The types that every layer shares: sizes, addresses, handles and table indices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace cumemshim {

using Bytes = std::uint64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;
inline constexpr Bytes kUnlimited = UINT64_MAX;

// This is a multiple of the page size of every machine with an NVIDIA GPU.
inline constexpr Bytes kLargestPage = 64 * kKiB;

// The driver takes GPU memory from the kernel in multiples of this, aligned to it.
inline constexpr Bytes kDriverBlock = 2 * kMiB;
// A CUDA pool is assumed to grow by this step until the kernel has shown its real one.
inline constexpr Bytes kUsualPoolChunk = 32 * kMiB;

// A clock returns nanoseconds from any fixed point.
using Clock = std::uint64_t (*)();

// An address is whatever names a block in its free call: a pointer, or an array's handle.
enum class Address : std::uint64_t {};
// A handle names an opaque driver object, such as a context, a CUDA pool, or physical memory from
// cuMemCreate.
enum class Handle : std::uint64_t {};

// These are indices into the region's tables. Entry 0 stands for whatever no longer fits.
enum class SiteId : std::uint32_t { kUnknown };
enum class ModuleId : std::uint16_t { kUnknown };
enum class TextId : std::uint32_t { kEmpty };
enum class PoolId : std::uint16_t { kNone };

template <typename Enum>
constexpr std::size_t Index(Enum value) {
  return static_cast<std::size_t>(value);
}

// Programs do ask for SIZE_MAX bytes, so arithmetic on requests saturates.
constexpr Bytes SaturatingAdd(Bytes a, Bytes b) { return a > kUnlimited - b ? kUnlimited : a + b; }
constexpr Bytes SaturatingSub(Bytes a, Bytes b) { return a > b ? a - b : 0; }
constexpr Bytes SaturatingMul(Bytes a, Bytes b) {
  return b != 0 && a > kUnlimited / b ? kUnlimited : a * b;
}
constexpr Bytes RoundUp(Bytes size, Bytes step) {
  return SaturatingAdd(size, (step - size % step) % step);
}

// The driver packs blocks up to this size together, aligned to 512 bytes. A larger one gets whole
// blocks of the kernel's to itself.
inline constexpr Bytes kMaxPackedSize = kMiB;
constexpr Bytes DriverSizeOf(Bytes size) {
  return RoundUp(size, size <= kMaxPackedSize ? 512 : kDriverBlock);
}

// Formats a size with three significant digits in binary units: "512 B", "3.00 MiB", "11.7 GiB".
std::string FormatBytes(Bytes bytes);

// A limit is either a size, or a share of some whole that is known only later.
struct Limit {
  Bytes bytes = kUnlimited;
  double share = 0;  // When it is above zero, it is used in place of `bytes`.

  Bytes Of(Bytes whole) const {
    if (share <= 0) return bytes;
    return share >= 1 ? whole : static_cast<Bytes>(static_cast<double>(whole) * share);
  }
  bool operator==(const Limit&) const = default;
};

}  // namespace cumemshim

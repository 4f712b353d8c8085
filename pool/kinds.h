// The ledger's categories. Their numbers are part of the region's format: only append.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cumemshim {

// The family of calls that made a block.
enum class Kind : std::uint8_t {
  kDevice,
  kAsync,
  kArray,
  kVirtual,
  kManaged,
  kPinned,
  kRegistered,
  kHostVirtual,
  kOther,  // A call that makes no block, remembered for its stack.
};

// What the kernel driver gave GPU memory for.
enum class Purpose : std::uint8_t {
  // For the program: together these are "reserved".
  kBlocks,
  kPools,
  kArrays,
  kVirtual,
  kGraphs,
  // For the driver itself.
  kContext,
  kCode,
  kLocalMemory,
  kObjects,
  kUnattributed,
};
inline constexpr std::size_t kPurposeCount = 10;

constexpr bool IsOnGpu(Kind kind) { return kind <= Kind::kVirtual; }

// For kinds that are on the GPU.
constexpr Purpose PurposeOf(Kind kind) {
  switch (kind) {
    case Kind::kAsync:
      return Purpose::kPools;
    case Kind::kArray:
      return Purpose::kArrays;
    case Kind::kVirtual:
      return Purpose::kVirtual;
    default:
      return Purpose::kBlocks;
  }
}

// Where the committed figure comes from, best first.
enum class CommittedSource : std::uint8_t { kKernel, kNvml, kEstimate };

enum class EventType : std::uint8_t { kWarning, kOom, kBadFree };
inline constexpr std::size_t kEventTypeCount = 3;

enum class Cause : std::uint8_t { kUnknown, kBudget, kDeviceFull, kPinnedHost };

}  // namespace cumemshim

// The ledger's categories. Their numbers are part of the region's format, and of its version.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace cumemshim {

// What a call site makes.
enum class Kind : std::uint8_t {
  // In use on a GPU.
  kDevice,
  kAsync,
  kArray,
  kVirtual,
  kGraphMemory,
  // Shown beside the GPU's figures.
  kManaged,
  kPinned,
  kRegistered,
  kHostVirtual,
  kImported,
  // Objects, which are counted rather than measured.
  kAddressRange,
  kStream,
  kEvent,
  kGraph,
  kExecutableGraph,
  kModule,
  kLibrary,
  kTexture,
  kSurface,
  kPool,
  kContext,
  // Memory that the driver took for itself during the call.
  kHidden,
  // Calls that make nothing, remembered for their stack.
  kFree,
  kOther,
};

// The amounts that are kept beside the GPUs' figures.
enum class Side : std::uint8_t { kPinned, kManaged, kImported, kAddressSpace };
inline constexpr std::size_t kSideCount = 4;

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

constexpr bool IsOnGpu(Kind kind) { return kind <= Kind::kGraphMemory; }
constexpr bool IsPinned(Kind kind) { return kind >= Kind::kPinned && kind <= Kind::kHostVirtual; }
constexpr bool IsObject(Kind kind) { return kind >= Kind::kAddressRange && kind <= Kind::kContext; }
constexpr bool IsReserved(Purpose purpose) { return purpose <= Purpose::kGraphs; }

constexpr std::optional<Side> SideOf(Kind kind) {
  if (IsPinned(kind)) return Side::kPinned;
  if (kind == Kind::kManaged) return Side::kManaged;
  if (kind == Kind::kImported) return Side::kImported;
  if (kind == Kind::kAddressRange) return Side::kAddressSpace;
  return std::nullopt;
}

// For kinds that are on the GPU.
constexpr Purpose PurposeOf(Kind kind) {
  switch (kind) {
    case Kind::kAsync:
      return Purpose::kPools;
    case Kind::kArray:
      return Purpose::kArrays;
    case Kind::kVirtual:
      return Purpose::kVirtual;
    case Kind::kGraphMemory:
      return Purpose::kGraphs;
    default:
      return Purpose::kBlocks;
  }
}

// Where the committed figure comes from, best first.
enum class CommittedSource : std::uint8_t { kKernel, kNvml, kEstimate };

enum class EventType : std::uint8_t { kWarning, kOom, kBadFree };
inline constexpr std::size_t kEventTypeCount = 3;

enum class Cause : std::uint8_t {
  kUnknown,
  kBudget,
  kDeviceFull,
  kPinnedHost,
  kFragmentation,
  kAddressSpace,
  kLocalMemory,
  kOtherProcess,
  kInjected,
};

// What a request ran into, or is about to.
enum class Limiter : std::uint8_t { kUnknown, kDevice, kBudget, kHostBudget };

// What the memory was wanted for. kDriver is the needs that are never refused.
enum class Need : std::uint8_t {
  kAllocation,
  kContext,
  kGraph,
  kLocalMemory,
  kDeviceHeap,
  kDriver
};

// What was wrong with a free.
enum class Mistake : std::uint8_t { kNone, kUnknownPointer, kDoubleFree, kInterior, kWrongFamily };

}  // namespace cumemshim

// The categories that the ledger sorts memory and events into. The region stores their numbers, so
// changing one needs a new version of its format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace cumemshim {

// Says what a call site makes. The functions below depend on the order of the groups.
enum class Kind : std::uint8_t {
  // These are in use on a GPU.
  kDevice,
  kAsync,
  kArray,
  kVirtual,
  kGraphMemory,
  // These are shown beside the GPU's figures.
  kManaged,
  kPinned,
  kRegistered,
  kHostVirtual,
  kImported,
  // These are objects, which are counted rather than measured.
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
  // This is memory that the driver took for itself during the call.
  kHidden,
  // These calls make nothing, and are remembered only for their stack.
  kFree,
  kOther,
  // A tensor lies in a sub-allocator's segment, and counts as in use in the segment's place.
  kTensor,
  // Another API, such as OpenGL, took this memory from the kernel outside any CUDA call.
  kExternal,
  // The program has released this virtual memory, but a descriptor that it exported is still open.
  kExported,
  // This object stands for a buffer or an image of a graphics API that is registered with CUDA.
  kGraphicsResource,
  // This is a tensor of a pool that the program declares through the C API. It can be a leak.
  kPoolBlock,
  // Such a site has no stack and no memory of its own. It adds up, for one part of a model, memory
  // that other sites count too. pool/model/layer.h says how it is named.
  kLayer,
};
inline constexpr Kind kLastKind = Kind::kLayer;
// A tensor's site has this name in place of a CUDA function's.
inline constexpr std::string_view kTensorCall = "allocate";
// So does a site of external memory.
inline constexpr std::string_view kExternalCall = "ioctl";
// The site of the heap for malloc on the device has this in place of a GPU kernel's name.
inline constexpr std::string_view kDeviceHeapName = "<heap>";

// Names the allocators that we see inside. State files of earlier versions have only the first.
enum class Framework : std::uint8_t { kPytorch, kCupy, kXla, kOwnPool };
inline constexpr std::size_t kFrameworkCount = 4;

// Says what the shim has learnt of a site's tensors, beyond what their stack shows.
enum class TensorHint : std::uint8_t {
  kNone,
  kParameters,  // One of them was found among a module's parameters or buffers.
  kBackward,    // They are made on a thread that runs backward passes.
};

// Names the amounts that are kept for the whole process, beside the GPUs' figures.
enum class Side : std::uint8_t { kPinned, kManaged, kImported, kAddressSpace };
inline constexpr std::size_t kSideCount = 4;

// Says what the kernel gave GPU memory for.
enum class Purpose : std::uint8_t {
  // These are for the program, and together they are the reserved memory.
  kBlocks,
  kPools,
  kArrays,  // External memory is counted here too. Like an array, it has no address.
  kVirtual,
  kGraphs,
  // These two count as reserved only on an integrated GPU, where they come from the same RAM.
  kPinned,
  kManaged,
  // These are for the driver itself.
  kContext,
  kCode,
  kLocalMemory,
  kObjects,
  kUnattributed,
};
inline constexpr std::size_t kPurposeCount = 12;

constexpr bool IsOnGpu(Kind kind) { return kind <= Kind::kGraphMemory; }
constexpr bool IsPinned(Kind kind) { return kind >= Kind::kPinned && kind <= Kind::kHostVirtual; }
constexpr bool IsObject(Kind kind) {
  return (kind >= Kind::kAddressRange && kind <= Kind::kContext) || kind == Kind::kGraphicsResource;
}
constexpr bool CanSpill(Kind kind) {
  return kind == Kind::kDevice || kind == Kind::kAsync || kind == Kind::kVirtual;
}
constexpr bool IsInSegment(Kind kind) { return kind == Kind::kTensor || kind == Kind::kPoolBlock; }
constexpr bool IsReserved(Purpose purpose) { return purpose < Purpose::kContext; }

// Returns whether such a block is part of a GPU's figures. Registered memory never is, because it
// is the program's own and stays on the CPU's side.
constexpr bool IsCounted(Kind kind, bool integrated) {
  return IsOnGpu(kind) || kind == Kind::kExternal ||
         (integrated &&
          (kind == Kind::kManaged || kind == Kind::kPinned || kind == Kind::kHostVirtual));
}

constexpr bool IsInUse(Kind kind, bool integrated) {
  return IsInSegment(kind) || IsCounted(kind, integrated);
}

constexpr std::optional<Side> SideOf(Kind kind) {
  if (IsPinned(kind)) return Side::kPinned;
  if (kind == Kind::kManaged) return Side::kManaged;
  if (kind == Kind::kImported) return Side::kImported;
  if (kind == Kind::kAddressRange) return Side::kAddressSpace;
  return std::nullopt;
}

// Returns the purpose of the memory behind a block. The kind must be one that IsCounted accepts.
constexpr Purpose PurposeOf(Kind kind) {
  switch (kind) {
    case Kind::kAsync:
      return Purpose::kPools;
    case Kind::kArray:
    case Kind::kExternal:
      return Purpose::kArrays;
    case Kind::kVirtual:
      return Purpose::kVirtual;
    case Kind::kGraphMemory:
      return Purpose::kGraphs;
    case Kind::kManaged:
      return Purpose::kManaged;
    case Kind::kPinned:
    case Kind::kHostVirtual:
      return Purpose::kPinned;
    default:
      return Purpose::kBlocks;
  }
}

// Says whether synchronous blocks are left to the driver, kept whole for reuse, or cut from slabs.
enum class PoolMode : std::uint8_t { kTrack, kCache, kArena };

// Says which ways to survive an OOM the user has turned on.
struct OomPolicies {
  bool reclaim = false;
  bool spill = false;
};

// Says where the committed figure comes from. The best source is first.
enum class CommittedSource : std::uint8_t { kKernel, kNvml, kEstimate };

// Names the kernel driver that an integrated GPU's memory was seen to come from.
enum class DriverStack : std::uint8_t { kUnknown, kNvidiaKo, kNvmap };

// Says why the kernel's figure was given up.
enum class FallbackReason : std::uint8_t { kUnseen, kFreesUnseen, kDebugfsDisagrees };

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
  kSystemRam,
  kCgroupLimit,
  kFrameworkPool,
};

// Names the limit that a request ran into, or is about to.
enum class Limiter : std::uint8_t { kUnknown, kDevice, kBudget, kHostBudget, kSystemRam };

// Says what the memory was wanted for. kDriver stands for the needs that are never refused, and
// kExternal for those of another API that are not.
enum class Need : std::uint8_t {
  kAllocation,
  kContext,
  kGraph,
  kLocalMemory,
  kDeviceHeap,
  kDriver,
  kExternal
};

// Says what was wrong with a free.
enum class BadFreeReason : std::uint8_t {
  kNone,
  kUnknownPointer,
  kDoubleFree,
  kInterior,
  kWrongFamily,
  kNoContext
};

// Says what in the host still leads to a leaked block. kNone means that the block is lost.
enum class Reference : std::uint8_t { kUnknown, kNone, kGlobal, kStack };

// Says how a process ended that did not run its exit handlers, as far as anyone saw.
enum class Ending : std::uint8_t { kUnseen, kExited, kTerminated, kKilled };

}  // namespace cumemshim

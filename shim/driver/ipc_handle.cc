#include "shim/driver/ipc_handle.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace cumemshim {
namespace {

constexpr std::uint32_t kPackedMagic = 0xa7'e4'5b'c1;
constexpr Bytes kOffsetUnit = 512;

struct [[gnu::packed]] PackedHandle {
  std::uint32_t magic;
  std::uint64_t is_kept;  // This has a bit for each byte of the slab's handle that is not zero.
  std::uint32_t size;
  std::uint32_t offset_units : 24;
  std::array<char, 45> kept;
};
static_assert(sizeof(PackedHandle) == sizeof(CUipcMemHandle));

}  // namespace

std::optional<CUipcMemHandle> PackIpcHandle(const CUipcMemHandle& of_slab, SubBlockSpan span) {
  PackedHandle packed{.magic = kPackedMagic,
                      .size = static_cast<std::uint32_t>(span.size),
                      .offset_units = static_cast<std::uint32_t>(span.offset / kOffsetUnit)};
  std::size_t count = 0;
  for (std::size_t i = 0; i < sizeof(of_slab); ++i) {
    if (of_slab.reserved[i] == 0) continue;
    if (count == sizeof(packed.kept)) return std::nullopt;
    packed.is_kept |= std::uint64_t{1} << i;
    packed.kept[count++] = of_slab.reserved[i];
  }
  CUipcMemHandle handle;
  std::memcpy(&handle, &packed, sizeof(handle));
  return handle;
}

std::optional<SubBlockSpan> UnpackIpcHandle(CUipcMemHandle& handle) {
  PackedHandle packed{};
  std::memcpy(&packed, &handle, sizeof(packed));
  const std::uint64_t is_kept = packed.is_kept;
  if (packed.magic != kPackedMagic || std::popcount(is_kept) > int{sizeof(packed.kept)})
    return std::nullopt;
  std::size_t count = 0;
  for (std::size_t i = 0; i < sizeof(handle); ++i)
    handle.reserved[i] = (is_kept >> i & 1) != 0 ? packed.kept[count++] : '\0';
  return SubBlockSpan{packed.offset_units * kOffsetUnit, packed.size};
}

}  // namespace cumemshim

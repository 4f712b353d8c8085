// Questions about a pointer. The driver knows only the slab, so for a piece the answer is mended.
#include <cstring>

#include "shim/hooks/handlers.h"
#include "shim/process/log.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

// No allocation lies in the first page.
constexpr CUdeviceptr kNowhere = 512;

// `work` is given the piece that the pointer is in. For the rest of a slab the driver is asked
// about an address that it does not know, so that it answers as it would for freed memory.
template <typename Work>
CUresult AskAbout(const Call& call, CUdeviceptr& pointer, const Work& work) {
  Shim* const shim = Shim::Tracking();
  if (shim == nullptr || !shim->pool().stores().enabled()) return call.forward();
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    bool is_in_slab = false;
    if (const std::optional<PlacedBlock> piece =
            shim->pool().PieceAround(Address{pointer}, is_in_slab)) {
      work(interception, *piece);
    } else if (is_in_slab) {
      pointer = kNowhere;
    }
  });
}

void Mend(Shim& shim, const PlacedBlock& piece, CUpointer_attribute attribute, void* answer) {
  const auto set = [&](std::uint64_t value) { std::memcpy(answer, &value, sizeof(value)); };
  const Placement placement = piece.block.placement;
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) set(Index(piece.address));
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) set(piece.block.size);
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
    set(shim.pool().stores().Of(placement).Identify(placement));
}

}  // namespace

CUresult AddressRange(const Call& call, CUdeviceptr* base, size_t* size, CUdeviceptr& pointer) {
  return AskAbout(call, pointer, [&](Interception& interception, const PlacedBlock& piece) {
    if (!interception.Forward()) return;
    if (base != nullptr) *base = Index(piece.address);
    if (size != nullptr) *size = piece.block.size;
  });
}

CUresult PointerAttributes(const Call& call, unsigned count, const CUpointer_attribute* attributes,
                           void* const* answers, CUdeviceptr& pointer) {
  return AskAbout(call, pointer, [&](Interception& interception, const PlacedBlock& piece) {
    if (!interception.Forward()) return;
    for (unsigned i = 0; i < count; ++i)
      Mend(interception.shim(), piece, attributes[i], answers[i]);
  });
}

CUresult IpcExport(const Call& call, CUdeviceptr& pointer) {
  return AskAbout(call, pointer, [&](Interception& interception, const PlacedBlock& piece) {
    const Placement placement = piece.block.placement;
    if (piece.block.kind != Kind::kDevice ||
        interception.shim().pool().stores().Of(placement).Export(placement))
      return;
    // The driver would give the slab's handle, and the importer would read another block's bytes.
    interception.Fail(CUDA_ERROR_NOT_SUPPORTED);
    static constinit Throttle throttle;
    if (!throttle.Allows()) return;
    Log(LogLevel::kWarn,
        {"error: cudaIpcGetMemHandle cannot share a block of " + FormatBytes(piece.block.size) +
         " that lies inside a slab of the arena; set CUMEMSHIM_POOL=cache for this program"});
  });
}

}  // namespace cumemshim

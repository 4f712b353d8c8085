// The record that is kept for each live allocation or object. A hook fills one in to describe a
// request, and the maps in pool/live/ keep it until the free.
#pragma once

#include <algorithm>
#include <cstdint>

#include "pool/base/units.h"
#include "pool/model/kinds.h"
#include "pool/model/work.h"

namespace cumemshim {

// In a pool mode blocks nest: the driver gives us a slab, and the program gets sub-blocks of it.
// A spilled block lies in host RAM, because it did not fit on its GPU.
enum class Role : std::uint8_t { kPlain, kSlab, kSubBlock, kSpilled };

// Says where a sub-block lies in the slab caches, so that freeing it needs no search.
struct Placement {
  std::uint32_t extent = 0;  // This is its id in the cache's Tlsf.
  std::uint16_t epoch = 0;   // It tells apart the contexts that have used the cache in turn.
  std::uint8_t cache = 0;    // This is the cache's number.
  Role role = Role::kPlain;
};

// Holds a SiteId in the 16 bits that it needs, and converts to and from one.
class PackedSiteId {
 public:
  constexpr PackedSiteId(SiteId site = SiteId::kUnknown)
      : index_(static_cast<std::uint16_t>(site)) {}
  constexpr operator SiteId() const { return SiteId{index_}; }

 private:
  std::uint16_t index_;
};

constexpr std::size_t Index(PackedSiteId site) { return Index(static_cast<SiteId>(site)); }

// Describes one live allocation or object, apart from its address.
struct Block {
  Bytes size = 0;
  // Destroying this context frees the block. It is zero for a block that outlives its context. A
  // tensor has none, and keeps its layer here.
  Handle context{};
  PackedSiteId site;
  WorkStamp born;  // Ledger::Stamp sets it to the work that the program had done by then.
  PoolId pool = PoolId::kNone;
  Kind kind = Kind::kDevice;
  std::int8_t device = 0;
  Placement placement;

  // These are for a tensor. Its layer is a site of the kind kLayer, or SiteId::kUnknown.
  SiteId layer() const { return static_cast<SiteId>(context); }
  void set_layer(SiteId layer) { context = static_cast<Handle>(layer); }

  bool IsSlab() const { return placement.role == Role::kSlab; }
  bool IsSubBlock() const { return placement.role == Role::kSubBlock; }
  bool IsSpilled() const { return placement.role == Role::kSpilled; }

  // A tensor can lie across several pieces of a segment, of which only some have spilled. It keeps
  // the size of that part in place of an extent.
  static constexpr Bytes kSpilledUnit = 256;
  Bytes spilled_part() const {
    return IsSpilled() ? std::min(size, placement.extent * kSpilledUnit) : 0;
  }
  void set_spilled_part(Bytes bytes) {
    placement = {.extent = static_cast<std::uint32_t>(RoundUp(bytes, kSpilledUnit) / kSpilledUnit),
                 .role = bytes != 0 ? Role::kSpilled : Role::kPlain};
  }
};
static_assert(sizeof(Block) == 32, "there is one for every live allocation");

struct PlacedBlock {
  Address address{};
  Block block{};
};

}  // namespace cumemshim

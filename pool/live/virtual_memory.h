#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/live/exported_memory.h"
#include "pool/live/sub_allocators.h"
#include "pool/model/block.h"

namespace cumemshim {

// Keeps the physical memory from cuMemCreate. It counts as in use once, however often it is mapped,
// until its last handle and its last mapping are gone. Memory that is imported from another API is
// held in the same two ways, and is kept here too. Handles and ranges that this class never saw are
// ignored.
//
// The hooks call it from any thread. It calls the Ledger under its mutex, but never an upstream.
class VirtualMemory {
 public:
  VirtualMemory(Ledger& ledger, ExportedMemory& exported, SubAllocators& sub_allocators)
      : ledger_(ledger), exported_(exported), sub_allocators_(sub_allocators) {}

  [[gnu::noinline]] void Created(Handle handle, const Block& block);
  // Records a mapping, and returns whether the handle is known.
  bool Mapped(Address address, Bytes size, Handle handle);
  // Records that `handle` is a new reference to whatever is mapped at `inside`.
  void Retained(Handle handle, Address inside);
  std::optional<Block> MappedAt(Address inside);
  std::optional<Block> Find(Handle handle);
  std::vector<PlacedBlock> Mappings();
  // Records that a descriptor now holds this handle's memory as well. `site` made the descriptor.
  void Exported(Handle handle, int descriptor, SiteId site, ExportedMemory::IsOpen is_open);

  // A name is a handle or a mapping by which the program can refer to the memory.
  struct Name {
    std::uint64_t begin = 0;
    Bytes size = 0;  // It is zero for a handle.
  };
  struct Named {
    Block block{};
    std::vector<Name> names;
  };
  std::vector<Named> List();

  // These drop the references, call `upstream`, and put them back if it returns false.
  void Release(Handle handle, absl::FunctionRef<bool()> upstream);
  void Unmap(Address address, Bytes size, absl::FunctionRef<bool()> upstream);

 private:
  struct Physical {
    Block block{};
    std::uint64_t serial = 0;
    int references = 0;
  };
  struct Hold {
    std::shared_ptr<Physical> physical;
    Bytes mapped_size = 0;
  };
  // The key is a handle in one table, and an address in the other.
  using Holds = std::multimap<std::uint64_t, Hold>;

  const Hold* MappingAround(Address inside) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(Holds& table, std::uint64_t key, const Hold& hold, bool is_new = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Drops up to `max_count` references with keys in [begin, end) from one of the two tables.
  void Drop(Holds VirtualMemory::*which, std::uint64_t begin, std::uint64_t end,
            std::size_t max_count, absl::FunctionRef<bool()> upstream);

  Ledger& ledger_;
  ExportedMemory& exported_;
  SubAllocators& sub_allocators_;
  Mutex mutex_;
  std::uint64_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  Holds handles_ ABSL_GUARDED_BY(mutex_);
  Holds mappings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim

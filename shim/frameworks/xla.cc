// The plug-in exports nothing of its allocator, tsl::BFCAllocator, but calls it only through its
// virtual functions and keeps a symbol table. So we replace the entries of its vtable, which we
// find by the names of the functions in them.
#include "shim/frameworks/xla.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "reporter/symbols/elf_file.h"
#include "shim/core/shim.h"
#include "shim/frameworks/matched_allocator.h"
#include "shim/os/guard.h"
#include "shim/os/large_stack.h"
#include "shim/os/modules.h"
#include "shim/os/read_only.h"
#include "shim/reporting/alerts.h"
#include "shim/reporting/retry_tracker.h"

namespace cumemshim {
namespace {

constexpr const char* kBfcVtable = "_ZTVN3tsl12BFCAllocatorE";
constexpr const char* kBfcAllocate = "_ZN3tsl12BFCAllocator11AllocateRawEmm";
constexpr const char* kBfcAllocateWith =
    "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE";
constexpr const char* kBfcFree = "_ZN3tsl12BFCAllocator13DeallocateRawEPv";
constexpr Bytes kBfcGranule = 256;

// This is the start of tsl::AllocationAttributes. A caller that can do without the memory, such as
// the autotuner, clears the flag.
struct BfcAttributes {
  bool retry_on_failure;
};

void* (*bfc_allocate)(void*, std::size_t, std::size_t) = nullptr;
void* (*bfc_allocate_with)(void*, std::size_t, std::size_t, const BfcAttributes&) = nullptr;
void (*bfc_free)(void*, void*) = nullptr;

// There is one allocator for each GPU, and others for pinned memory. These are the GPUs', each as
// it was last seen to hand out a block.
constinit std::array<std::atomic<const void*>, kMaxDevices> bfc_of_device{};

// The driver sees nothing of this failure, since the pool has all its memory already.
void ReportFullPool(Shim& shim, int device, Bytes size) {
  const FrameworkFigures pool =
      shim.ledger().account(device).Read().frameworks[Index(Framework::kXla)];
  Event event{.type = EventType::kOom,
              .cause = Cause::kFrameworkPool,
              .device = device,
              .site = shim.stacks.Capture({.call = kTensorCall,
                                           .kind = Kind::kTensor,
                                           .device = device,
                                           .framework = Framework::kXla},
                                          shim.settings().stack_depth),
              .requested = size,
              .usage = {.used = pool.tensors.now, .limit = pool.segments.now}};
  event.shortfall = event.usage.Shortfall(size);
  if (event.shortfall == 0) event.trapped = event.usage.Room();
  if (event.trapped != 0) shim.pool.diagnosis().ExplainOutOfMemory(event);
  RunOnLargeStack([&] { AlertOutOfMemory(shim, event, Kind::kTensor); });
}

void NoteFailure(const void* allocator, Bytes size) {
  Shim* const shim = InBookkeeping() ? nullptr : CudaShim();
  const auto* const known = std::find(bfc_of_device.begin(), bfc_of_device.end(), allocator);
  // If the driver has just refused the pool more memory, that has been reported.
  if (shim == nullptr || known == bfc_of_device.end() || retry_tracker.HasFailedSinceMark()) return;
  Guard([&] { ReportFullPool(*shim, static_cast<int>(known - bfc_of_device.begin()), size); });
}

template <typename Allocate>
void* TrackBfcAllocation(const void* allocator, Bytes size, bool is_needed,
                         const Allocate& allocate) {
  void* block = nullptr;
  {
    const std::optional<Framework> outer = SetSegmentTaker(Framework::kXla);
    const absl::Cleanup restore = [&] { SetSegmentTaker(outer); };
    // One form of the function may call the other.
    if (outer == Framework::kXla) return allocate();
    retry_tracker.Mark();
    block = allocate();
  }
  if (block == nullptr) {
    if (is_needed && size != 0) NoteFailure(allocator, size);
  } else if (const std::optional<int> device = RecordMatchedBlock(Framework::kXla, AddressOf(block),
                                                                  RoundUp(size, kBfcGranule))) {
    bfc_of_device[*device].store(allocator, std::memory_order_relaxed);
  }
  return block;
}

void* BfcAllocate(void* allocator, std::size_t alignment, std::size_t size) {
  return TrackBfcAllocation(allocator, size, /*is_needed=*/true,
                            [&] { return bfc_allocate(allocator, alignment, size); });
}

void* BfcAllocateWith(void* allocator, std::size_t alignment, std::size_t size,
                      const BfcAttributes& attributes) {
  return TrackBfcAllocation(allocator, size, attributes.retry_on_failure, [&] {
    return bfc_allocate_with(allocator, alignment, size, attributes);
  });
}

void BfcFree(void* allocator, void* block) {
  ForgetMatchedBlock(Framework::kXla, AddressOf(block));
  bfc_free(allocator, block);
}

struct XlaPlugin {
  std::string path;
  std::uintptr_t load_bias = 0;
  // The loader has made the whole pages of this range read-only. Vtables lie in it.
  std::uintptr_t relro_begin = 0;
  std::uintptr_t relro_end = 0;
};

XlaPlugin FindXlaPlugin() {
  XlaPlugin plugin;
  ForEachModule([&](const dl_phdr_info& module) {
    if (std::strstr(module.dlpi_name, "/xla_cuda_plugin.so") == nullptr) return;
    plugin = {module.dlpi_name, module.dlpi_addr};
    for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type != PT_GNU_RELRO) continue;
      plugin.relro_begin = module.dlpi_addr + segment.p_vaddr;
      plugin.relro_end = plugin.relro_begin + segment.p_memsz;
    }
  });
  return plugin;
}

// Returns each entry's function by name. The map is empty if the file has no such vtable.
std::map<std::string, void**> ReadBfcVtable(const XlaPlugin& plugin) {
  const ElfFile file(plugin.path);
  const Elf64_Sym symbol = file.FindVariable(kBfcVtable);
  const std::uintptr_t start = plugin.load_bias + symbol.st_value;
  // A file that has been replaced since it was loaded could give any address.
  if (start < plugin.relro_begin || start > plugin.relro_end ||
      symbol.st_size > plugin.relro_end - start)
    return {};
  std::map<std::uint64_t, void**> by_offset;
  for (void*& entry : std::span(reinterpret_cast<void**>(start), symbol.st_size / sizeof(void*)))
    by_offset[reinterpret_cast<std::uintptr_t>(entry) - plugin.load_bias] = &entry;
  std::vector<std::uint64_t> offsets;
  offsets.reserve(by_offset.size());
  for (const auto& [offset, entry] : by_offset) offsets.push_back(offset);
  const std::vector<std::string> names = file.FunctionsAt(offsets);
  std::map<std::string, void**> entries;
  for (std::size_t i = 0; i < names.size(); ++i) entries[names[i]] = by_offset[offsets[i]];
  return entries;
}

// Returns false if this version is not recognised. Frees are hooked first, since they do no harm
// alone.
bool HookBfc(const XlaPlugin& plugin) {
  std::map<std::string, void**> entries = ReadBfcVtable(plugin);
  return std::min({entries[kBfcAllocate], entries[kBfcAllocateWith], entries[kBfcFree]}) !=
             nullptr &&
         ReplaceEntry(entries[kBfcFree], bfc_free, BfcFree) &&
         ReplaceEntry(entries[kBfcAllocateWith], bfc_allocate_with, BfcAllocateWith) &&
         ReplaceEntry(entries[kBfcAllocate], bfc_allocate, BfcAllocate);
}

}  // namespace

void HookXlaOnce() {
  static constinit std::atomic<bool> has_tried = false;
  if (has_tried) return;
  const XlaPlugin plugin = FindXlaPlugin();
  if (!plugin.path.empty() && !has_tried.exchange(true) && !HookBfc(plugin))
    SayUnrecognised(Framework::kXla);
}

}  // namespace cumemshim

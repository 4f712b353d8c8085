#include "shim/frameworks/matched_allocator.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shim/core/shim.h"
#include "shim/frameworks/cupy.h"
#include "shim/intercept/spill.h"
#include "shim/os/guard.h"
#include "shim/os/heap.h"
#include "shim/os/log.h"
#include "shim/stacks/python/c_api.h"

namespace cumemshim {
namespace {

constinit thread_local std::optional<Framework> segment_taker [[gnu::tls_model("initial-exec")]];

class MatchedSubAllocator final : public SubAllocator {
 public:
  explicit constexpr MatchedSubAllocator(Framework framework) : framework_(framework) {}

  const SubAllocatorInfo& info() const override { return InfoOf(framework_); }

  // The answer stands for every later call with this stack, and without stacks that is every call.
  bool TakesSegments(Kind kind, std::span<const std::string_view> modules) const override {
    const Shim* const shim = CudaShim();
    const bool is_wanted =
        framework_ == Framework::kOwnPool || (shim != nullptr && shim->settings().frameworks);
    return segment_taker == framework_ && is_wanted && !modules.empty() &&
           (kind == Kind::kDevice || kind == Kind::kVirtual);
  }

  void Empty() const override {
    if (framework_ == Framework::kCupy) EmptyCupyCache();
  }
  bool MustEmptyOnThisThread() const override {
    return framework_ == Framework::kCupy && PythonApi::Get().holds_gil() != 0;
  }

 private:
  Framework framework_;
};

constinit const std::array matched_allocators = {MatchedSubAllocator(Framework::kCupy),
                                                 MatchedSubAllocator(Framework::kXla),
                                                 MatchedSubAllocator(Framework::kOwnPool)};

}  // namespace

const SubAllocator& MatchedAllocator(Framework framework) {
  return matched_allocators.at(Index(framework) - Index(Framework::kCupy));
}

std::optional<Framework> SetSegmentTaker(std::optional<Framework> framework) {
  return std::exchange(segment_taker, framework);
}

std::optional<int> RecordMatchedBlock(Framework framework, Address address, Bytes size) {
  Shim* const shim = InBookkeeping() || size == 0 || HeapRanOut() ? nullptr : CudaShim();
  std::optional<int> device;
  if (shim == nullptr) return device;
  Guard([&] {
    const SubAllocator& allocator = MatchedAllocator(framework);
    device = shim->pool.sub_allocators().Match(allocator, address);
    if (!device) return;
    spill_memory.bounced = 0;
    const Kind kind = framework == Framework::kOwnPool ? Kind::kPoolBlock : Kind::kTensor;
    const SiteKey key{.call = kTensorCall, .kind = kind, .device = *device, .framework = framework};
    const int depth = shim->settings().stack_depth;
    const SiteId site = framework == Framework::kCupy ? shim->stacks.CaptureCupyArray(key, depth)
                                                      : shim->stacks.Capture(key, depth);
    shim->pool.sub_allocators().Allocated(
        allocator, address,
        {.size = size, .site = site, .kind = kind, .device = static_cast<std::int8_t>(*device)});
  });
  return device;
}

void ForgetMatchedBlock(Framework framework, Address address) {
  Shim* const shim = InBookkeeping() ? nullptr : CudaShim();
  if (shim == nullptr) return;
  Guard([&] { shim->pool.sub_allocators().MatchedFreed(MatchedAllocator(framework), address); });
}

void SayUnrecognised(Framework framework) {
  Log(LogLevel::kInfo,
      {absl::StrCat("this version of ", std::string(InfoOf(framework).name),
                    " is not recognised, so its arrays cannot be told from its cache")});
}

}  // namespace cumemshim

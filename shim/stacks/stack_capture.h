// Finds the call site of the hook that the calling thread is in. A site is a list of modules and
// offsets, and names are resolved later, in a report. Hooks call it on any thread, with no lock of
// ours held, because unwinding takes the loader's lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "pool/region/site_table.h"
#include "shim/stacks/module_map.h"
#include "shim/stacks/python/python_sites.h"
#include "shim/stacks/stack_cache.h"

namespace cumemshim {

class StackCapture {
 public:
  explicit StackCapture(SiteTable& sites) : sites_(sites), modules_(sites), python_(sites) {}

  // Returns the site for `key` with up to `depth` of the present frames. The key's `call` must be a
  // string constant, as it is known by its address. After a failure the site is SiteId::kUnknown.
  SiteId Capture(const SiteKey& key, int depth) {
    const bool is_shallow = key.kind == Kind::kTensor && Interpreter::Get() != nullptr;
    const SiteId native = CaptureNative(key, is_shallow ? std::min(depth, kTensorDepth) : depth);
    const Interpreter* const python = Interpreter::Get();
    return python != nullptr && depth != 0 ? python_.Extend(native, *python, depth) : native;
  }

  // Does the same for one of CuPy's arrays. Its native frames would be Cython's generated code, so
  // it gets only Python's, if those can be read.
  SiteId CaptureCupyArray(const SiteKey& key, int depth) {
    const Interpreter* const python = Interpreter::Get();
    if (python == nullptr || depth == 0) [[unlikely]]
      return CaptureNative(key, depth);
    std::atomic<SiteId>& bare = cupy_sites_[key.device];
    if (bare.load(std::memory_order_acquire) == SiteId::kUnknown) [[unlikely]]
      bare = CaptureNative(key, 0);
    return python_.Extend(bare.load(std::memory_order_acquire), *python, depth);
  }

  // Returns the module and the offset of an address of code or of a global.
  Frame Locate(std::uintptr_t address) {
    Frame frame{};
    modules_.Translate({&address, 1}, &frame);
    return frame;
  }

 private:
  // Tensors are many, so they get only enough native frames to name the operation. Their Python
  // frames say the rest.
  static constexpr int kTensorDepth = 24;

  // Stacks are measured from this function's frame, so it is never inlined.
  [[gnu::noinline]] SiteId CaptureNative(const SiteKey& key, int depth);
  [[gnu::noinline]] SiteId CaptureAfterMiss(const SiteKey& key, int depth, StackKey stack_key);
  [[gnu::noinline]] SiteId CaptureAndCache(const SiteKey& key, int depth, const StackKey& stack_key,
                                           std::uint64_t generation);
  // Also fills in `unwound`.
  SiteId UnwindAndIntern(SiteKey key, int depth, std::uintptr_t frame,
                         std::vector<UnwoundFrame>& unwound);
  void DetectEmbeddedPython(std::span<const Frame> stack);

  SiteTable& sites_;
  ModuleMap modules_;
  SharedStackCache shared_cache_;
  PythonSites python_;
  // Each GPU has one site with no frames, to which a CuPy array's Python frames are added.
  std::array<std::atomic<SiteId>, kMaxDevices> cupy_sites_{};
};

// Invalidates every cached stack. It is called when a library is unloaded, because other code may
// then be loaded at the same addresses.
void InvalidateStackCaches();

}  // namespace cumemshim

// Adds the calling thread's Python frames to a native call site. StackCapture calls it on any
// thread. It has no lock of its own, and takes the site table's for a stack that is new.
#pragma once

#include <atomic>
#include <cstdint>

#include "pool/region/site_table.h"
#include "shim/stacks/python/interpreter.h"

namespace cumemshim {

// Returns whether this is one of the threads on which PyTorch runs backward passes.
bool IsAutogradThread();
// Returns whether this thread's latest site was in its call to backward().
bool HasJustCalledBackward();
// Returns whether the frame is that of a call to one of PyTorch's modules, which is its `self`.
bool IsModuleCall(const PythonFrame& frame);
// Returns a bit for the index of each such frame among the site's innermost 64 Python frames.
std::uint64_t ModuleFramesOf(SiteId site);

struct PythonSite {
  SiteId site;
  bool is_in_autograd = false;  // Its innermost frame is in torch.autograd.
};

class PythonSites {
 public:
  explicit PythonSites(SiteTable& sites) : sites_(sites) {}

  // Returns the site that has both stacks. After a failure it returns `native`.
  [[gnu::flatten, gnu::noinline]] SiteId Extend(SiteId native, const Interpreter& python,
                                                int depth);

 private:
  // Finds the site of a stack that is not in the cache, and adds it there under `hash`.
  [[gnu::noinline]] PythonSite InternPresentStack(SiteId native, const Interpreter& python,
                                                  SiteId borrowed, int depth, std::uint64_t hash);
  // `borrowed` is a site whose Python frames go on the outside, or SiteId::kUnknown.
  SiteId Intern(SiteId native, const std::vector<PythonFrame>& frames, SiteId borrowed, int depth);

  SiteTable& sites_;
  // The site from which backward() was called, while a backward pass runs. PyTorch runs the pass on
  // threads of its own that have no Python frames, so they borrow these. The call first makes a
  // tensor, which is how we see it.
  std::atomic<SiteId> backward_ = SiteId::kUnknown;
};

}  // namespace cumemshim

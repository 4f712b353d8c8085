#include "shim/stacks/python/python_sites.h"

#include <sys/prctl.h>

#include <array>
#include <optional>

#include "absl/strings/match.h"
#include "shim/os/guard.h"

namespace cumemshim {
namespace {

// Maps a hash of both stacks to their site, in 256 KiB that all threads share without a lock. An
// entry is one atomic word: the hash's low 47 bits, `is_in_autograd`, and the site. The hash's top
// 12 bits choose a bucket, and a full bucket loses one of its entries.
class PythonSiteCache {
 public:
  std::optional<PythonSite> Find(std::uint64_t hash) const {
    for (const std::atomic<std::uint64_t>& slot : buckets_[hash >> kBucketShift]) {
      const std::uint64_t entry = slot.load(std::memory_order_acquire);
      if (entry == 0) break;
      if ((entry ^ hash << kHashShift) >> kHashShift == 0)
        return PythonSite{static_cast<SiteId>(entry % kAutogradBit), (entry & kAutogradBit) != 0};
    }
    return std::nullopt;
  }

  void Add(std::uint64_t hash, PythonSite found) {
    const std::uint64_t entry =
        hash << kHashShift | (found.is_in_autograd ? kAutogradBit : 0) | Index(found.site);
    Bucket& bucket = buckets_[hash >> kBucketShift];
    for (std::atomic<std::uint64_t>& slot : bucket) {
      std::uint64_t held = 0;
      if (slot.compare_exchange_strong(held, entry) || held == entry) return;
    }
    bucket[evictions_++ % bucket.size()] = entry;
  }

 private:
  static constexpr std::uint64_t kAutogradBit = 1 << 16;
  static_assert(kMaxSites <= kAutogradBit);
  static constexpr int kHashShift = 17;
  static constexpr int kBucketShift = 52;
  using Bucket = std::array<std::atomic<std::uint64_t>, 8>;

  alignas(sizeof(Bucket)) std::array<Bucket, 1 << (64 - kBucketShift)> buckets_{};
  std::atomic<std::uint32_t> evictions_ = 0;
};

// A global takes no RAM until it is written, which a member of PythonSites would.
constinit PythonSiteCache python_site_cache;

constinit thread_local bool called_backward [[gnu::tls_model("initial-exec")]] = false;

constinit std::array<std::atomic<std::uint64_t>, kMaxSites> module_frames{};

}  // namespace

bool HasJustCalledBackward() { return called_backward; }

// This function is in PyTorch from 2.1 on. In the one that it calls, `self` is in a cell.
bool IsModuleCall(const PythonFrame& frame) {
  return frame.function.ends_with("_wrapped_call_impl") &&
         frame.file.ends_with("/torch/nn/modules/module.py");
}

std::uint64_t ModuleFramesOf(SiteId site) {
  return module_frames[Index(site)].load(std::memory_order_relaxed);
}

bool IsAutogradThread() {
  enum class Answer : std::uint8_t { kNotAsked, kYes, kNo };
  static constinit thread_local Answer answer [[gnu::tls_model("initial-exec")]] =
      Answer::kNotAsked;
  if (answer == Answer::kNotAsked) {
    std::array<char, 17> name{};
    prctl(PR_GET_NAME, name.data());
    answer = std::string_view(name.data()).starts_with("pt_autograd") ? Answer::kYes : Answer::kNo;
  }
  return answer == Answer::kYes;
}

SiteId PythonSites::Extend(SiteId native, const Interpreter& python, int depth) {
  const SiteId backward = backward_.load(std::memory_order_acquire);
  const bool borrows = backward != SiteId::kUnknown && IsAutogradThread();
  const SiteId borrowed = borrows ? backward : SiteId::kUnknown;
  const std::uint64_t python_hash = python.HashOfStack(depth);
  if (native == SiteId::kUnknown || (python_hash == 0 && !borrows)) return native;

  const std::uint64_t hash =
      python_hash + (Index(native) << 16 | Index(borrowed)) * 0x9e3779b97f4a7c15;
  std::optional<PythonSite> found = python_site_cache.Find(hash);
  if (!found) [[unlikely]] {
    found = InternPresentStack(native, python, borrowed, depth, hash);
  }
  if (!borrows && (found->is_in_autograd || called_backward)) {
    called_backward = found->is_in_autograd;
    backward_.store(called_backward ? found->site : SiteId::kUnknown, std::memory_order_release);
  }
  return found->site;
}

PythonSite PythonSites::InternPresentStack(SiteId native, const Interpreter& python,
                                           SiteId borrowed, int depth, std::uint64_t hash) {
  PythonSite found{native};
  Guard([&] {
    const std::vector<PythonFrame> frames = python.Frames(depth);
    found = {Intern(native, frames, borrowed, depth),
             !frames.empty() && absl::EndsWith(frames[0].file, "/torch/autograd/__init__.py")};
    python_site_cache.Add(hash, found);
  });
  return found;
}

SiteId PythonSites::Intern(SiteId native, const std::vector<PythonFrame>& frames, SiteId borrowed,
                           int depth) {
  SiteKey key = sites_.KeyOf(native);
  std::vector<Frame> stack(key.stack.begin(), key.stack.end());
  std::uint64_t module_calls = 0;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const TextId text = sites_.InternText(frames[i].Encode());
    if (text == TextId::kEmpty) continue;
    stack.push_back(Frame::Text(text));
    if (i < 64 && IsModuleCall(frames[i])) module_calls |= std::uint64_t{1} << i;
  }
  const bool has_every_frame = stack.size() == key.stack.size() + frames.size();
  for (const Frame frame : sites_.KeyOf(borrowed).stack) {
    if (frame.is_text() && stack.size() < key.stack.size() + depth) stack.push_back(frame);
  }
  key.stack = stack;
  const SiteId site = sites_.InternSite(key);
  // When the tables are full, the native stack is still better than none.
  if (site == SiteId::kUnknown) return native;
  // A site whose text did not all fit stands for other stacks too.
  if (has_every_frame) module_frames[Index(site)] = module_calls;
  return site;
}

}  // namespace cumemshim

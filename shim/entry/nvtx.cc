#include "shim/entry/nvtx.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shim/core/configuration.h"
#include "shim/entry/startup.h"
#include "shim/os/guard.h"

namespace cumemshim {
namespace {

// These declarations follow NVTX 3's interface for tools.
constexpr const char* kInjectionVariable = "NVTX_INJECTION64_PATH";
constexpr const char* kInitializer = "InitializeInjectionNvtx2";
constexpr std::uint32_t kCallbacksTable = 1;
constexpr int kCore = 1;
constexpr int kDomains = 5;

struct NvtxCallbacks {
  std::size_t size;
  int (*get_table)(int module, void**** table, unsigned* count);
};
using NvtxGetter = const NvtxCallbacks* (*)(std::uint32_t);
using NvtxInitializer = int (*)(NvtxGetter);

struct NvtxAttributes {
  enum : std::int32_t { kAscii = 1, kRegistered = 3 };
  std::array<std::uint64_t, 4> version_colour_and_payload;
  std::int32_t message_type;
  const void* message;
};

// Holds a callback's place in the tables, and the other tool's function for it.
template <typename Function>
struct NvtxSlot {
  int module;
  unsigned index;
  std::atomic<Function*> theirs = nullptr;
};
constinit NvtxSlot<int(const NvtxAttributes*)> push_attributes{kCore, 8};
constinit NvtxSlot<int(const char*)> push_text{kCore, 9};
constinit NvtxSlot<int(const wchar_t*)> push_wide{kCore, 10};
constinit NvtxSlot<int()> pop_range{kCore, 11};
constinit NvtxSlot<int(const void*, const NvtxAttributes*)> push_in_domain{kDomains, 4};
constinit NvtxSlot<int(const void*)> pop_in_domain{kDomains, 5};
constinit NvtxSlot<const void*(const void*, const char*)> register_text{kDomains, 10};
constinit NvtxSlot<const void*(const char*)> create_domain{kDomains, 12};

constinit thread_local NvtxInitializer their_initializer [[gnu::tls_model("initial-exec")]] =
    nullptr;

// Keeps each thread's open ranges, and the texts that the program has registered. Its mutex is held
// across no other call.
class NvtxRanges {
 public:
  // Both return the range's depth, as NVTX's own functions do.
  int Push(const void* domain, std::int64_t scope) {
    const ScopedLock lock(mutex_);
    std::vector<std::int64_t>& open = open_[{pthread_self(), domain}];
    open.push_back(scope);
    return static_cast<int>(open.size()) - 1;
  }
  int Pop(const void* domain, std::int64_t& scope) {
    const ScopedLock lock(mutex_);
    const auto found = open_.find({pthread_self(), domain});
    if (found == open_.end()) return -1;
    scope = found->second.back();
    found->second.pop_back();
    const auto depth = static_cast<int>(found->second.size());
    if (depth == 0) open_.erase(found);
    return depth;
  }

  // Returns the other tool's handle if there is one, and else one that is the same for the same
  // text.
  const void* Register(const void* theirs, const char* text) {
    const ScopedLock lock(mutex_);
    const void* const handle = theirs != nullptr ? theirs : &*own_handles_.insert(text).first;
    texts_[handle] = text;
    return handle;
  }
  std::string TextOf(const void* handle) {
    const ScopedLock lock(mutex_);
    const auto found = texts_.find(handle);
    return found != texts_.end() ? found->second : "";
  }

 private:
  Mutex mutex_;
  std::map<std::pair<pthread_t, const void*>, std::vector<std::int64_t>> open_
      ABSL_GUARDED_BY(mutex_);
  std::set<std::string> own_handles_ ABSL_GUARDED_BY(mutex_);
  std::map<const void*, std::string> texts_ ABSL_GUARDED_BY(mutex_);
};

constinit std::atomic<NvtxRanges*> nvtx_ranges = nullptr;

// Runs `work` with the ranges and the scopes, unless this process is not being followed.
template <typename Work>
void WithRanges(const Work& work) {
  Shim* const shim = InBookkeeping() ? nullptr : GetOrCreateShim();
  if (shim != nullptr) Guard([&] { work(*nvtx_ranges.load(), shim->pool.scopes()); });
}

// A range whose name cannot be read makes no scope, but still has to be popped.
int BeginRange(const void* domain, const NvtxAttributes* attributes) {
  int depth = -1;
  WithRanges([&](NvtxRanges& ranges, ScopeTable& scopes) {
    const void* const message = attributes != nullptr ? attributes->message : nullptr;
    const std::string name =
        message == nullptr                                   ? ""
        : attributes->message_type == NvtxAttributes::kAscii ? static_cast<const char*>(message)
        : attributes->message_type == NvtxAttributes::kRegistered ? ranges.TextOf(message)
                                                                  : "";
    depth = ranges.Push(domain, name.empty() ? 0 : scopes.Begin(name));
  });
  return depth;
}

int EndRange(const void* domain) {
  int depth = -1;
  WithRanges([&](NvtxRanges& ranges, ScopeTable& scopes) {
    std::int64_t scope = 0;
    depth = ranges.Pop(domain, scope);
    scopes.End(scope);
  });
  return depth;
}

// Gives the call to the other tool, whose answer then stands in place of ours.
template <typename Function, typename... Arguments>
int PassOnRange(NvtxSlot<Function>& slot, int ours, Arguments... arguments) {
  Function* const theirs = slot.theirs;
  return theirs != nullptr ? theirs(arguments...) : ours;
}

int PushAttributes(const NvtxAttributes* attributes) {
  return PassOnRange(push_attributes, BeginRange(nullptr, attributes), attributes);
}
int PushText(const char* text) {
  const NvtxAttributes attributes{.message_type = NvtxAttributes::kAscii, .message = text};
  return PassOnRange(push_text, BeginRange(nullptr, &attributes), text);
}
int PushWide(const wchar_t* text) {
  return PassOnRange(push_wide, BeginRange(nullptr, nullptr), text);
}
int PopRange() { return PassOnRange(pop_range, EndRange(nullptr)); }
int PushInDomain(const void* domain, const NvtxAttributes* attributes) {
  return PassOnRange(push_in_domain, BeginRange(domain, attributes), domain, attributes);
}
int PopInDomain(const void* domain) { return PassOnRange(pop_in_domain, EndRange(domain), domain); }

const void* HandleFor(const void* theirs, const char* text) {
  const void* handle = theirs;
  WithRanges([&](NvtxRanges& ranges, ScopeTable& /*scopes*/) {
    if (text != nullptr) handle = ranges.Register(theirs, text);
  });
  return handle;
}
// Another tool's null handle stays null, since that tool is given it back.
const void* RegisterText(const void* domain, const char* text) {
  auto* const theirs = register_text.theirs.load();
  if (theirs == nullptr) return HandleFor(nullptr, text);
  const void* const handle = theirs(domain, text);
  return handle != nullptr ? HandleFor(handle, text) : nullptr;
}
const void* CreateDomain(const char* name) {
  auto* const theirs = create_domain.theirs.load();
  return theirs != nullptr ? theirs(name) : HandleFor(nullptr, name);
}

int InitializeNvtx(NvtxGetter getter) {
  const NvtxInitializer other = std::exchange(their_initializer, nullptr);
  const NvtxCallbacks* const callbacks = getter(kCallbacksTable);
  // An entry that no tool has filled holds one of NVTX's own functions, in its own library.
  const bool has_other = other != nullptr && other(getter) != 0;
  if (callbacks == nullptr) return has_other ? 1 : 0;
  const auto install = [&]<typename Function>(NvtxSlot<Function>& slot, Function* ours) {
    void*** table = nullptr;
    unsigned count = 0;
    if (callbacks->get_table(slot.module, &table, &count) == 0 || slot.index >= count) return;
    void* const found = std::exchange(*table[slot.index], reinterpret_cast<void*>(ours));
    if (has_other && found != nullptr && !InSameModule(found, reinterpret_cast<void*>(getter)))
      slot.theirs = reinterpret_cast<Function*>(found);
  };
  install(push_attributes, PushAttributes);
  install(push_text, PushText);
  install(push_wide, PushWide);
  install(pop_range, PopRange);
  install(push_in_domain, PushInDomain);
  install(pop_in_domain, PopInDomain);
  install(register_text, RegisterText);
  install(create_domain, CreateDomain);
  return 1;
}

void* LookUpNvtxInitializer(void* handle, const char* name) {
  their_initializer = reinterpret_cast<NvtxInitializer>(FindQuietly(handle, name));
  return reinterpret_cast<void*>(InitializeNvtx);
}

}  // namespace

void OfferToNvtx() {
  if (std::getenv("CUMEMSHIM_NVTX") == nullptr) return;
  Guard([] {
    if (!PeekAtSettings().nvtx) return;
    nvtx_ranges = new NvtxRanges;
    // A child starts afresh, since its parent's other threads may have held the mutex.
    pthread_atfork(nullptr, nullptr, [] { Guard([] { nvtx_ranges = new NvtxRanges; }); });
    // Any library will do. This one does nothing in a child that runs without the shim.
    setenv(kInjectionVariable, "libc.so.6", /*replace=*/0);
  });
}

DlsymFunction RouteNvtxLookUp(const char* name) {
  return nvtx_ranges != nullptr && name != nullptr && std::strcmp(name, kInitializer) == 0
             ? LookUpNvtxInitializer
             : nullptr;
}

}  // namespace cumemshim

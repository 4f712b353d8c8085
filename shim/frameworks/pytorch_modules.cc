#include "shim/frameworks/pytorch_modules.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "pool/base/lock.h"
#include "pool/model/layer.h"
#include "shim/frameworks/pytorch.h"
#include "shim/os/guard.h"
#include "shim/os/host_process.h"
#include "shim/stacks/python/c_api.h"
#include "shim/stacks/python/interpreter.h"

namespace cumemshim {
namespace {

// Each module takes up to three call sites, and these bound what a program can make us spend.
constexpr std::size_t kMaxLayerSites = 12'000;
constexpr std::size_t kMaxKnownModules = 1 << 15;
constexpr int kMaxNamings = 1000;
// PyTorch rounds a size up to 512 bytes, and leaves a remainder of up to 1 MiB in the block.
constexpr Bytes kMaxPadding = kMiB + 512;

// Keeps the modules by address. A module may be freed unseen, so its class is compared too.
class ModuleTable {
 public:
  struct Entry {
    const PythonObject* type = nullptr;
    TextId label = TextId::kEmpty;
    // This is the layer of its activations on the GPU where it last made one.
    SiteId layer = SiteId::kUnknown;
    int device = -1;
  };

  std::optional<Entry> Find(const PythonObject* module) {
    const PythonObject* const type = Interpreter::TypeOf(module);
    const ScopedLock lock(lock_);
    const auto found = modules_.find(module);
    return found != modules_.end() && found->second.type == type ? std::optional(found->second)
                                                                 : std::nullopt;
  }

  [[gnu::noinline]] void Set(const PythonObject* module, Entry entry) {
    entry.type = Interpreter::TypeOf(module);
    const ScopedLock lock(lock_);
    if (modules_.size() == kMaxKnownModules) modules_.clear();
    modules_[module] = entry;
  }

  [[gnu::noinline]] SiteId InternLayer(SiteTable& sites, std::string_view use,
                                       std::string_view label, int device) {
    ScopedLock lock(lock_);
    if (layers_.size() >= kMaxLayerSites) return SiteId::kUnknown;
    lock.unlock();
    const SiteId layer =
        sites.InternSite({.call = use, .kind = Kind::kLayer, .device = device, .kernel = label});
    lock.lock();
    layers_.insert(layer);
    return layer;
  }

 private:
  SpinLock lock_;
  absl::flat_hash_map<const PythonObject*, Entry> modules_ ABSL_GUARDED_BY(lock_);
  absl::flat_hash_set<SiteId> layers_ ABSL_GUARDED_BY(lock_);
};

ModuleTable& KnownModules() {
  static auto* const table = new ModuleTable;
  return *table;
}

// This is the GPU of the tensor that asked for a naming, or -1 if none is due.
constinit std::atomic<int> naming_device = -1;
constinit std::atomic<int> namings = 0;

// This is a tensor of the operation that asked for a naming, which was made too early for a layer.
struct EarlyTensor {
  const PythonObject* module = nullptr;
  Address address{};
  SiteId site = SiteId::kUnknown;
  int device = 0;
};
// Only the main thread uses these.
constinit std::array<EarlyTensor, 8> early_tensors;
constinit std::size_t early_tensor_count = 0;

struct FoundTensor {
  Address address{};
  Bytes size = 0;
  bool is_trainable = false;
};

struct FoundModule {
  PythonRef module;
  LayerLabel label;
  std::vector<FoundTensor> tensors;  // These are its own parameters and buffers.
};

// Reads a model through the C API alone. Python code of ours could be seen by a tracer, or be
// compiled by torch.compile, and looking up attributes as usual could run the program's.
class ModelReader {
 public:
  ModelReader() {
    if (no_overrides_) OwnResult(python_.call_method(no_overrides_.get(), "__enter__", nullptr));
  }
  ModelReader(const ModelReader&) = delete;
  ModelReader& operator=(const ModelReader&) = delete;
  ~ModelReader() {
    if (no_overrides_)
      OwnResult(
          python_.call_method(no_overrides_.get(), "__exit__", "sss", nullptr, nullptr, nullptr));
  }

  // Lists the module and all those inside it. One that is there twice has its shortest name.
  std::deque<FoundModule> Read(PythonObject* root) {
    std::deque<FoundModule> found;
    absl::flat_hash_set<PythonObject*> seen = {root};
    found.push_back({ShareObject(root)});
    for (std::size_t i = 0; i < found.size() && i < kMaxKnownModules; ++i) {
      FoundModule& next = found[i];
      next.label.type = NameOfClass(next.module.get());
      const PythonRef fields = OwnResult(python_.dict_of(next.module.get(), nullptr));
      for (const char* table : {"_parameters", "_buffers"}) {
        for (const auto& [name, tensor] : Items(ItemOf(fields.get(), table)))
          AddTensor(name, tensor.get(), next);
      }
      for (auto& [name, child] : Items(ItemOf(fields.get(), "_modules"))) {
        if (child == none_ || !seen.insert(child.get()).second) continue;
        // torch.compile keeps the real model under this name.
        const std::string& parent = next.label.name;
        found.push_back({std::move(child),
                         {.name = name == "_orig_mod" ? parent
                                  : parent.empty()    ? name
                                                      : absl::StrCat(parent, ".", name)}});
      }
    }
    return found;
  }

 private:
  static std::string NameOfClass(PythonObject* object) {
    return TextOfObject(AttributeOf(Interpreter::TypeOf(object), "__name__").get());
  }

  std::vector<std::pair<std::string, PythonRef>> Items(PythonObject* dict) const {
    std::vector<std::pair<std::string, PythonRef>> items;
    PythonObject* key = nullptr;
    PythonObject* value = nullptr;
    for (ssize_t at = 0; dict != nullptr && python_.dict_next(dict, &at, &key, &value) != 0;)
      items.emplace_back(TextOfObject(key), ShareObject(value));
    return items;
  }

  bool Has(const PythonRef& property, PythonObject* tensor) const {
    const PythonRef value =
        OwnResult(python_.call_method(property.get(), "__get__", "(O)", tensor));
    return value && python_.is_true(value.get()) == 1;
  }

  // A tensor that dispatches in Python, such as a DTensor, has no memory of its own to ask for.
  void AddTensor(const std::string& name, PythonObject* tensor, FoundModule& module) const {
    if (!no_overrides_ || !requires_grad_ || !dispatches_ || tensor == none_.get() ||
        Has(dispatches_, tensor))
      return;
    const Bytes size = Ask("numel", tensor) * Ask("element_size", tensor);
    module.tensors.push_back({Address{Ask("data_ptr", tensor)}, size, Has(requires_grad_, tensor)});
    if (name != "weight" || Ask("dim", tensor) != 2) return;
    module.label.rows = Ask("__len__", tensor);
    module.label.row_bytes = module.label.rows != 0 ? size / module.label.rows : 0;
  }

  // Calls the base class's method, whatever a subclass has put in its place. A failure gives zero.
  std::uint64_t Ask(const char* method, PythonObject* tensor) const {
    const PythonRef answer =
        OwnResult(python_.call_method(tensor_type_.get(), method, "(O)", tensor));
    return answer ? python_.to_unsigned(answer.get()) : 0;
  }

  PythonRef CallTorch(const char* name) const {
    const PythonRef function = AttributeOf(torch_, name);
    return function ? OwnResult(python_.call(function.get(), nullptr)) : nullptr;
  }

  const PythonApi& python_ = PythonApi::Get();
  const PythonRef none_ = OwnResult(python_.build(""));
  PythonObject* const torch_ = ImportedModule("torch._C");
  const PythonRef tensor_type_ = AttributeOf(torch_, "_TensorBase");
  const PythonRef requires_grad_ = AttributeOf(tensor_type_.get(), "requires_grad");
  const PythonRef dispatches_ = AttributeOf(tensor_type_.get(), "_python_dispatch");
  const PythonRef no_overrides_ = CallTorch("DisableTorchFunction");
};

// Finding a tensor among a module's own also tells what its site makes, whichever loader that is.
void AdoptTensors(Shim& shim, const FoundModule& found) {
  SubAllocators& allocators = shim.pool.sub_allocators();
  absl::flat_hash_map<SiteId, Bytes> paddings;
  for (const FoundTensor& own : found.tensors) {
    for (int device = 0; device < shim.ledger().device_count(); ++device) {
      const std::optional<Block> block = allocators.Find(Pytorch(), device, own.address);
      if (!block) continue;
      shim.ledger().SetHint(block->site, TensorHint::kParameters);
      const SiteId layer = KnownModules().InternLayer(shim.ledger().sites(),
                                                      own.is_trainable ? kTrainableUse : kFrozenUse,
                                                      found.label.Encode(), device);
      allocators.SetLayer(Pytorch(), device, own.address, block->site, layer);
      // A block that is larger than this has other tensors in it too.
      if (const Bytes over = SaturatingSub(block->size, own.size); over <= kMaxPadding)
        paddings[layer] += over;
    }
  }
  for (const auto& [layer, padding] : paddings) shim.ledger().SetPadding(layer, padding);
}

void NameModel(Shim& shim, PythonObject* root, int device) {
  // Any call into Python may collect garbage, and the tensors that are freed then must be seen.
  const Bookkeeping paused(false);
  const std::deque<FoundModule> model = ModelReader().Read(root);
  const Bookkeeping resumed(true);
  SiteTable& sites = shim.ledger().sites();
  for (const FoundModule& found : model) {
    const std::string label = found.label.Encode();
    const SiteId layer = KnownModules().InternLayer(sites, kActivationsUse, label, device);
    KnownModules().Set(
        found.module.get(),
        {.label = shim.region.sites[Index(layer)].kernel, .layer = layer, .device = device});
    AdoptTensors(shim, found);
  }
}

// Returns the layer of the module's activations on a GPU, or nothing if the module is not known.
std::optional<SiteId> LayerOfModule(Shim& shim, const PythonObject* module, int device) {
  std::optional<ModuleTable::Entry> entry =
      module != nullptr ? KnownModules().Find(module) : std::nullopt;
  if (!entry) return std::nullopt;
  if (entry->device != device && entry->label != TextId::kEmpty) {
    entry->device = device;
    entry->layer = KnownModules().InternLayer(shim.ledger().sites(), kActivationsUse,
                                              TextOf(shim.region, entry->label), device);
    KnownModules().Set(module, *entry);
  }
  return entry->layer;
}

void AdoptEarlyTensors(Shim& shim, const PythonObject* module, std::span<const EarlyTensor> early) {
  for (const EarlyTensor& tensor : early) {
    if (module == nullptr || tensor.module != module) continue;
    if (const std::optional<SiteId> layer = LayerOfModule(shim, module, tensor.device))
      shim.pool.sub_allocators().SetLayer(Pytorch(), tensor.device, tensor.address, tensor.site,
                                          *layer);
  }
}

// The interpreter calls this on its main thread, with the GIL held, as soon as the operation that
// made the tensor has returned. So the modules are still on the stack.
int NameModulesOnStack(void* /*unused*/) {
  const int device = naming_device.exchange(-1);
  const std::array early = early_tensors;
  const std::size_t early_count = std::exchange(early_tensor_count, 0);
  Shim* const shim = InBookkeeping() ? nullptr : CudaShim();
  if (shim == nullptr) return 0;
  Guard([&] {
    const Interpreter& python = *Interpreter::Get();
    const std::vector<PythonFrame> frames = python.Frames(kMaxStackDepth);
    const auto outermost = std::find_if(frames.rbegin(), frames.rend(), IsModuleCall);
    if (outermost == frames.rend()) return;
    PythonObject* const root =
        python.FirstArgument(static_cast<int>(frames.rend() - outermost) - 1);
    if (root != nullptr && !KnownModules().Find(root)) NameModel(*shim, root, device);
    // A module that is still on the stack cannot have been freed.
    for (int i = 0; i < std::ssize(frames); ++i) {
      if (IsModuleCall(frames[i]))
        AdoptEarlyTensors(*shim, python.FirstArgument(i), {early.data(), early_count});
    }
  });
  return 0;
}

[[gnu::noinline]] void AskForNaming(const EarlyTensor& tensor) {
  if (!IsMainThread() || namings >= kMaxNamings) return;
  if (early_tensor_count < early_tensors.size()) early_tensors[early_tensor_count++] = tensor;
  if (int none = -1; !naming_device.compare_exchange_strong(none, tensor.device)) return;
  ++namings;
  if (PythonApi::Get().add_pending_call(NameModulesOnStack, nullptr) != 0) naming_device = -1;
}

}  // namespace

SiteId LayerOfTensor(Shim& shim, Address address, SiteId site, int device) {
  const std::uint64_t frames = ModuleFramesOf(site);
  const auto innermost_module = [](std::uint64_t among) {
    return Interpreter::Get()->FirstArgument(std::countr_zero(among));
  };
  // A module that is no part of a model, such as one that is made on the fly, counts as its caller.
  for (std::uint64_t rest = frames; rest != 0; rest &= rest - 1) {
    if (const std::optional<SiteId> layer = LayerOfModule(shim, innermost_module(rest), device))
      return *layer;
  }
  if (frames != 0) AskForNaming({innermost_module(frames), address, site, device});
  return SiteId::kUnknown;
}

}  // namespace cumemshim

// CuPy's pool is Cython code, which exports nothing, and its own memory hooks cost 3 microseconds
// for each array. But every block is asked for through the method MemoryPool.malloc, and goes back
// when its PooledMemory is destroyed. We replace the function pointers behind those two, so the
// hooks are on all threads and the program never sees them.
#include "shim/frameworks/cupy.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "shim/core/shim.h"
#include "shim/frameworks/matched_allocator.h"
#include "shim/os/guard.h"
#include "shim/os/loader.h"
#include "shim/stacks/python/c_api.h"
#include "shim/stacks/python/shutdown.h"

namespace cumemshim {
namespace {

enum class CupyState { kNotImported, kImporting, kUnrecognised, kSettled };
constinit std::atomic<CupyState> cupy_state = CupyState::kNotImported;

// These are the starts of objects of CPython's, which are the same in every version with the GIL.
struct ObjectHead {
  ssize_t references;
  struct TypeHead* type;
};
struct TypeHead {
  ObjectHead head;
  ssize_t size;
  const char* name;
  ssize_t basic_size;
  ssize_t item_size;
  void (*destroy)(PythonObject*);
};
struct MethodDescriptorHead {
  ObjectHead head;
  std::array<PythonObject*, 3> owner_and_names;
  PythonMethod* method;
};
struct CythonFunctionHead {
  ObjectHead head;
  PythonMethod* method;
};
// This is the start of CuPy's PooledMemory. It is compared with the attributes of the first one.
struct PooledMemoryHead {
  ObjectHead head;
  Address address;
  Bytes size;
};

// A method takes at most four words, whichever way it is called.
using MethodFunction = PythonObject* (*)(PythonObject*, void*, void*, void*);

// Only a holder of the GIL uses this.
constinit struct {
  MethodFunction allocate = nullptr;
  MethodFunction free = nullptr;
  void (*destroy)(PythonObject*) = nullptr;
  const TypeHead* pooled_memory = nullptr;
  // This is the class of what the pool hands out, and the word of it that leads to a PooledMemory.
  const TypeHead* memory_pointer = nullptr;
  std::size_t memory_field = 0;
  std::optional<bool> has_known_layout;
} cupy;

// CUDA may start in the middle of the first allocation, so that is watched before it has. Arrays
// that go as Python shuts down were alive when the program ended.
bool WatchesCupy() {
  const Shim* const shim = CudaShim();
  return (shim == nullptr || shim->settings().SeesInsideFrameworks()) &&
         PythonApi::Get().is_finalizing() == 0;
}

const PooledMemoryHead& HeadOf(PythonObject* memory) {
  return *reinterpret_cast<const PooledMemoryHead*>(memory);
}

std::span<PythonObject* const> FieldsOf(PythonObject* object) {
  return {reinterpret_cast<PythonObject* const*>(object),
          HeadOf(object).head.type->basic_size / sizeof(void*)};
}

// Asking Python for attributes would be much of an array's cost. So that is done only for the first
// block, to find the fields and check them.
[[gnu::noinline]] void LearnLayout(PythonObject* pointer) {
  const PythonRef memory = AttributeOf(pointer, "mem");
  // An empty block is no PooledMemory.
  if (memory && HeadOf(memory.get()).head.type != cupy.pooled_memory) return;
  const auto equals = [&](const char* name, std::uint64_t value) {
    const PythonRef attribute = AttributeOf(memory.get(), name);
    return attribute && PythonApi::Get().to_unsigned(attribute.get()) == value;
  };
  const std::span fields = FieldsOf(pointer);
  cupy.memory_pointer = HeadOf(pointer).head.type;
  cupy.memory_field = std::find(fields.begin(), fields.end(), memory.get()) - fields.begin();
  cupy.has_known_layout = memory && cupy.memory_field != fields.size() &&
                          equals("ptr", Index(HeadOf(memory.get()).address)) &&
                          equals("size", HeadOf(memory.get()).size);
  if (!*cupy.has_known_layout) Guard([] { SayUnrecognised(Framework::kCupy); });
}

bool IsPooledMemory(PythonObject* object) {
  return object != nullptr && HeadOf(object).head.type == cupy.pooled_memory;
}

[[gnu::flatten]] PythonObject* CupyAllocate(PythonObject* pool, void* a, void* b, void* c) {
  if (!WatchesCupy()) [[unlikely]]
    return cupy.allocate(pool, a, b, c);
  const absl::Cleanup restore = [outer = SetSegmentTaker(Framework::kCupy)] {
    SetSegmentTaker(outer);
  };
  PythonObject* const pointer = cupy.allocate(pool, a, b, c);
  if (pointer == nullptr) return nullptr;
  if (!cupy.has_known_layout) LearnLayout(pointer);
  if (cupy.has_known_layout != true || HeadOf(pointer).head.type != cupy.memory_pointer)
    return pointer;
  if (PythonObject* const memory = FieldsOf(pointer)[cupy.memory_field]; IsPooledMemory(memory)) {
    const GilIsHeld holds_gil;
    RecordMatchedBlock(Framework::kCupy, HeadOf(memory).address, HeadOf(memory).size);
  }
  return pointer;
}

// CuPy clears the address when it frees the block.
void ForgetCupyBlock(PythonObject* memory) {
  if (cupy.has_known_layout == true && IsPooledMemory(memory) && WatchesCupy())
    ForgetMatchedBlock(Framework::kCupy, HeadOf(memory).address);
}

PythonObject* CupyFree(PythonObject* memory, void* a, void* b, void* c) {
  ForgetCupyBlock(memory);
  return cupy.free(memory, a, b, c);
}

[[gnu::flatten]] void CupyDestroy(PythonObject* memory) {
  ForgetCupyBlock(memory);
  cupy.destroy(memory);
}

// Returns the definition of one of a class's native methods, or null.
PythonMethod* FindMethod(PythonObject* type, const char* name) {
  const PythonRef attribute = AttributeOf(type, name);
  if (!attribute) return nullptr;
  const std::string_view kind = reinterpret_cast<ObjectHead*>(attribute.get())->type->name;
  PythonMethod* const method =
      kind == "method_descriptor" ? reinterpret_cast<MethodDescriptorHead*>(attribute.get())->method
      : kind.ends_with("cython_function_or_method")
          ? reinterpret_cast<CythonFunctionHead*>(attribute.get())->method
          : nullptr;
  // A method that is also given its class takes five words.
  constexpr int kTakesClass = 0x200;
  Dl_info module{};
  const bool is_known = method != nullptr && dladdr(method, &module) != 0 &&
                        std::strcmp(method->name, name) == 0 && (method->flags & kTakesClass) == 0;
  return is_known ? method : nullptr;
}

// Returns false, having changed nothing, if this version of CuPy is not recognised.
bool HookPool(PythonObject* module) {
  // Only a free-threaded Python has this function, and its objects are laid out otherwise.
  if (FindQuietly(RTLD_DEFAULT, "_Py_MergeZeroLocalRefcount") != nullptr) return false;
  const PythonRef pooled = AttributeOf(module, "PooledMemory");
  PythonMethod* const allocate = FindMethod(AttributeOf(module, "MemoryPool").get(), "malloc");
  PythonMethod* const free = FindMethod(pooled.get(), "free");
  auto* const type = reinterpret_cast<TypeHead*>(pooled.get());
  if (allocate == nullptr || free == nullptr ||
      type->basic_size < ssize_t{sizeof(PooledMemoryHead)})
    return false;
  const auto replace = [](PythonMethod& method, MethodFunction ours) {
    return reinterpret_cast<MethodFunction>(
        std::exchange(method.function, reinterpret_cast<void*>(ours)));
  };
  cupy.pooled_memory = type;
  cupy.destroy = std::exchange(type->destroy, CupyDestroy);
  cupy.free = replace(*free, CupyFree);
  cupy.allocate = replace(*allocate, CupyAllocate);
  return true;
}

// CuPy imports many more extension modules after its pool, and each is a chance to try.
void HookPoolOnceImported() {
  const PythonApi* const python = PythonApi::Load(RTLD_DEFAULT);
  if (python == nullptr || python->holds_gil() == 0) return;
  PythonObject* const memory = ImportedModule("cupy.cuda.memory");
  if (!AttributeOf(memory, "MemoryPool")) return;
  cupy_state = CupyState::kSettled;
  if (!HookPool(memory)) cupy_state = CupyState::kUnrecognised;
}

}  // namespace

void NoteExtensionModule(const char* symbol) {
  if (cupy_state == CupyState::kNotImported && std::strcmp(symbol, "PyInit_memory_hook") == 0) {
    cupy_state = CupyState::kImporting;
  } else if (cupy_state == CupyState::kImporting && !InBookkeeping()) {
    Guard(HookPoolOnceImported);
  }
}

void EmptyCupyCache() {
  if (!PythonReading().is_allowed()) return;
  const PythonApi& python = PythonApi::Get();
  const int gil = python.take_gil();
  std::array<PythonObject*, 3> error{};
  python.fetch_error(error.data(), &error[1], &error[2]);
  const auto call = [&](PythonObject* object, const char* method) {
    return object != nullptr ? OwnResult(python.call_method(object, method, nullptr)) : nullptr;
  };
  // The program may have given CuPy a pool of its own, beside the default one.
  call(call(ImportedModule("cupy"), "get_default_memory_pool").get(), "free_all_blocks");
  call(AttributeOf(call(ImportedModule("cupy.cuda.memory"), "get_allocator").get(), "__self__")
           .get(),
       "free_all_blocks");
  python.restore_error(error[0], error[1], error[2]);
  python.give_gil(gil);
}

void SayIfCupyIsUnrecognised() {
  CupyState unrecognised = CupyState::kUnrecognised;
  if (cupy_state.compare_exchange_strong(unrecognised, CupyState::kSettled))
    SayUnrecognised(Framework::kCupy);
}

}  // namespace cumemshim

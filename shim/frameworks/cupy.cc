// CuPy tells its memory hooks of every block, but each thread has a list of its own. The pool asks
// for that list through two pointers that Cython copies into its module. We replace those pointers,
// and add our hook to every answer. So it is on all threads, and the program never sees it.
#include "shim/frameworks/cupy.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "shim/core/shim.h"
#include "shim/frameworks/matched_allocator.h"
#include "shim/os/guard.h"
#include "shim/os/modules.h"
#include "shim/stacks/python/c_api.h"
#include "shim/stacks/python/shutdown.h"

namespace cumemshim {
namespace {

enum class CupyState { kNotImported, kImporting, kUnrecognised, kSettled };
constinit std::atomic<CupyState> cupy_state = CupyState::kNotImported;

// The argument of both is Cython's own.
int (*cupy_has_hooks)(int) = nullptr;
PythonObject* (*cupy_get_hooks)(int) = nullptr;
// This is a dict with our hook alone. It is never released.
constinit PythonObject* our_hooks = nullptr;

// CuPy passes every argument by keyword.
std::uint64_t Keyword(PythonObject* const* values, PythonObject* names, const char* name) {
  const PythonApi& python = PythonApi::Get();
  for (ssize_t i = 0, count = names != nullptr ? python.tuple_size(names) : 0; i < count; ++i) {
    if (python.compare_text(python.tuple_item(names, i), name) == 0)
      return python.to_unsigned(values[i]);
  }
  return 0;
}

template <void (*kWork)(PythonObject* const* values, PythonObject* names)>
PythonObject* HookMethod(PythonObject* /*self*/, PythonObject* const* arguments, ssize_t positional,
                         PythonObject* names) {
  kWork(arguments + positional, names);
  return PythonApi::Get().build("");
}

void DoNothing(PythonObject* const* /*values*/, PythonObject* /*names*/) {}
void BeforeSegment(PythonObject* const* /*values*/, PythonObject* /*names*/) {
  SetSegmentTaker(Framework::kCupy);
}
void AfterSegment(PythonObject* const* /*values*/, PythonObject* /*names*/) {
  SetSegmentTaker(std::nullopt);
}
void AfterBlock(PythonObject* const* values, PythonObject* names) {
  RecordMatchedBlock(Framework::kCupy, Address{Keyword(values, names, "mem_ptr")},
                     Keyword(values, names, "mem_size"));
}
void BeforeFree(PythonObject* const* values, PythonObject* names) {
  ForgetMatchedBlock(Framework::kCupy, Address{Keyword(values, names, "mem_ptr")});
}

template <void (*kWork)(PythonObject* const*, PythonObject*)>
PythonMethod MethodFor(const char* name) {
  return {name, reinterpret_cast<void*>(HookMethod<kWork>), PythonMethod::kFastCallWithKeywords};
}

// A module serves as the hook, since all that CuPy does is to call its attributes.
PythonRef MakeHooks() {
  static std::array methods = {MethodFor<BeforeSegment>("alloc_preprocess"),
                               MethodFor<AfterSegment>("alloc_postprocess"),
                               MethodFor<DoNothing>("malloc_preprocess"),
                               MethodFor<AfterBlock>("malloc_postprocess"),
                               MethodFor<BeforeFree>("free_preprocess"),
                               MethodFor<DoNothing>("free_postprocess"),
                               PythonMethod{}};
  const PythonApi& python = PythonApi::Get();
  const PythonRef hook = OwnResult(python.new_module("cumemshim"));
  if (!hook) return nullptr;
  if (python.add_functions(hook.get(), methods.data()) != 0) return OwnResult(nullptr);
  return OwnResult(python.build("{sO}", "cumemshim", hook.get()));
}

// CUDA may start in the middle of the first allocation, so the hook is there before it has. While
// Python shuts down it clears our hook's attributes, as it does every module's.
bool WatchesCupy() {
  const Shim* const shim = CudaShim();
  return (shim == nullptr || shim->settings().SeesInsideFrameworks()) &&
         PythonApi::Get().is_finalizing() == 0;
}

int HasHooks(int argument) { return WatchesCupy() ? 1 : cupy_has_hooks(argument); }

PythonObject* GetHooks(int argument) {
  if (!WatchesCupy()) return cupy_get_hooks(argument);
  if (cupy_has_hooks(argument) == 0) return ShareObject(our_hooks).release();
  // The program's hooks come after ours, in their own order. An error is the caller's to raise.
  const PythonApi& python = PythonApi::Get();
  const PythonRef theirs(cupy_get_hooks(argument));
  PythonRef all(theirs ? python.dict_copy(our_hooks) : nullptr);
  return all && python.dict_update(all.get(), theirs.get()) == 0 ? all.release() : nullptr;
}

// Returns a function that a Cython module offers to others, if it has this signature.
void* CythonFunction(PythonObject* functions, const char* name, const char* signature) {
  const PythonApi& python = PythonApi::Get();
  PythonObject* const capsule = ItemOf(functions, name);
  void* const function = capsule != nullptr ? python.capsule_pointer(capsule, signature) : nullptr;
  if (function == nullptr) python.clear_error();
  return function;
}

// Returns the words that hold `value` among the variables of the module at `path`.
std::vector<void**> FindVariables(const std::string& path, const void* value) {
  std::vector<void**> found;
  ForEachModule([&](const dl_phdr_info& module) {
    if (path != module.dlpi_name) return;
    for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
      // A pointer that is filled in at run time lies past the part that the file has.
      const std::uintptr_t start = module.dlpi_addr + segment.p_vaddr;
      for (std::uintptr_t at = RoundUp(start + segment.p_filesz, sizeof(void*));
           at + sizeof(void*) <= start + segment.p_memsz; at += sizeof(void*)) {
        if (*reinterpret_cast<void**>(at) == value) found.push_back(reinterpret_cast<void**>(at));
      }
    }
  });
  return found;
}

// Returns false if this version of CuPy is not recognised.
bool HookPool(PythonObject* memory) {
  const PythonRef functions = AttributeOf(ImportedModule("cupy.cuda.memory_hook"), "__pyx_capi__");
  void* const has_hooks =
      CythonFunction(functions.get(), "_has_memory_hooks", "int (int __pyx_skip_dispatch)");
  void* const get_hooks =
      CythonFunction(functions.get(), "get_memory_hooks", "PyObject *(int __pyx_skip_dispatch)");
  if (has_hooks == nullptr || get_hooks == nullptr) return false;
  const std::string path = TextOfObject(AttributeOf(memory, "__file__").get());
  const std::vector<void**> has_hooks_at = FindVariables(path, has_hooks);
  const std::vector<void**> get_hooks_at = FindVariables(path, get_hooks);
  if (has_hooks_at.size() != 1 || get_hooks_at.size() != 1) return false;
  our_hooks = MakeHooks().release();
  if (our_hooks == nullptr) return false;
  cupy_has_hooks = reinterpret_cast<decltype(cupy_has_hooks)>(has_hooks);
  cupy_get_hooks = reinterpret_cast<decltype(cupy_get_hooks)>(get_hooks);
  *get_hooks_at[0] = reinterpret_cast<void*>(GetHooks);
  *has_hooks_at[0] = reinterpret_cast<void*>(HasHooks);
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

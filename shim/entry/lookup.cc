// The two routes by which a program asks for a driver function by name. On both, the real look-up
// comes first and its answer is substituted, so a probe never finds more than is there.
#include "shim/entry/lookup.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <optional>

#include "shim/driver/unwrapped.h"
#include "shim/entry/nvtx.h"
#include "shim/frameworks/cupy.h"
#include "shim/intercept/hook_table.h"
#include "shim/os/guard.h"
#include "shim/os/loader.h"

namespace cumemshim {
namespace {

// Returns our wrapper if `function` is one that we stand in front of, and otherwise `function`.
void* Substitute(void* function) {
  const std::optional<HookId> hook = FindHookOf(function);
  return hook ? Wrapper(*hook) : function;
}

// Does the same for an answer of cuGetProcAddress. On WSL2 libcuda.so.1 only forwards to the real
// driver, so the answer may be that driver's export of the same name.
void* SubstituteEitherDriver(void* function) {
  if (void* const wrapper = Substitute(function); wrapper != function) return wrapper;
  Dl_info info{};
  if (dladdr(function, &info) == 0 || info.dli_saddr != function ||
      std::strstr(info.dli_fname, "libcuda.so") == nullptr)
    return function;
  const std::optional<HookId> hook = FindHook(info.dli_sname);
  return hook && DriverHas(*hook) ? Wrapper(*hook) : function;
}

// Returns the path of the module at this address. It is empty for the main program, and null for an
// address that is in no module.
const char* ModuleNameAt(const void* address) {
  Dl_info info{};
  void* module = nullptr;
  if (dladdr1(address, &info, &module, RTLD_DL_LINKMAP) == 0) return nullptr;
  return static_cast<link_map*>(module)->l_name;
}

// RTLD_DEFAULT in a plugin also searches the plugin's own dependencies.
void* FindInPlugin(const void* caller, const char* name) {
  const char* const path = ModuleNameAt(caller);
  void* const plugin =
      path != nullptr && *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (plugin == nullptr) return nullptr;
  void* const found = Find(plugin, name);
  dlclose(plugin);
  return found;
}

// dlsym jumps to this function, so its return address is in the code that asked.
void* LookUpHooked(void* handle, const char* name) {
  void* found = Find(handle, name);
  if (found != nullptr && found == Wrapper(*FindHook(name))) {
    found = Find(RTLD_NEXT, name);
    if (found == nullptr && handle == RTLD_DEFAULT) {
      found = FindInPlugin(__builtin_return_address(0), name);
      // The failed look-up is repeated, so that dlerror says why it failed.
      if (found == nullptr) return Find(RTLD_NEXT, name);
    }
  }
  return Substitute(found);
}

}  // namespace

// Returns the function that dlsym_entry.S is to jump to for this look-up.
extern "C" DlsymFunction cumemshim_route_dlsym(void* handle, const char* name, void* caller) {
  if (name != nullptr && std::strncmp(name, "PyInit_", std::strlen("PyInit_")) == 0)
    NoteExtensionModule(name);
  if (const DlsymFunction of_nvtx = RouteNvtxLookUp(name)) return of_nvtx;
  if (!FindHook(name) || IsInLaterInterposer(caller)) return RealDlsym();
  // A library that asks for the next definition is an interposer, and would loop if given ours.
  if (handle == RTLD_NEXT) {
    const char* const module = ModuleNameAt(caller);
    if (module == nullptr || *module != '\0') return RealDlsym();
  }
  return LookUpHooked;
}

CUresult GetProcAddress(const Call& call, const char* name, void** function) {
  const CUresult result = call.forward();
  if (result != CUDA_SUCCESS || function == nullptr || *function == nullptr) return result;
  // Going by the pointer matches the version and the per-thread form, whatever was asked for.
  void* const real = *function;
  *function = SubstituteEitherDriver(real);
  if (*function == real && !InBookkeeping()) Guard([&] { NoteIfUnwrappedAllocator(name, real); });
  return result;
}

}  // namespace cumemshim

// Reaches the driver without linking to it, as the CUDA runtime and other loaders do.
// Usage: lookup ROUTE, or lookup plugin|deepbind|latecomer PLUGIN
#include <cstring>

#include "tests/programs/harness.h"

using harness::Fact;

#pragma weak cuDeviceTotalMem_v2

namespace {

using GetProc = CUresult (*)(const char*, void**, int, cuuint64_t, void*);

class Loader {
 public:
  explicit Loader(std::string route) : route_(std::move(route)) {
    if (route_ == "dlsym" || route_ == "default") return;
    get_proc_ = reinterpret_cast<GetProc>(
        dlsym(driver_, route_ == "proc" ? "cuGetProcAddress" : "cuGetProcAddress_v2"));
    // The runtime's first question is for this function itself.
    get_proc_ = Find<CUresult(const char*, void**, int, cuuint64_t, void*)>("cuGetProcAddress");
  }

  template <typename Signature>
  Signature* Find(const char* name, const char* suffix = "") const {
    void* function = nullptr;
    if (get_proc_ == nullptr) {
      function =
          dlsym(route_ == "default" ? RTLD_DEFAULT : driver_, (std::string(name) + suffix).c_str());
    } else {
      const int version = route_ == "proc" ? 11080 : 12000;
      const cuuint64_t flags = route_ == "ptsz" ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
      CHECK(get_proc_(name, &function, version, flags, nullptr));
    }
    if (route_ == "future") get_proc_("cuMemAlloc", &ignored_, 99000, 0, nullptr);
    return reinterpret_cast<Signature*>(function);
  }

 private:
  std::string route_;
  void* driver_ =
      dlopen("libcuda.so.1", RTLD_NOW | (route_ == "default" ? RTLD_GLOBAL : RTLD_LOCAL));
  GetProc get_proc_ = nullptr;
  mutable void* ignored_ = nullptr;
};

void Leak(const Loader& cuda) {
  CUcontext context = nullptr;
  CHECK(cuda.Find<CUresult(unsigned)>("cuInit")(0));
  CHECK(cuda.Find<CUresult(CUcontext*, CUdevice)>("cuDevicePrimaryCtxRetain")(&context, 0));
  CHECK(cuda.Find<CUresult(CUcontext)>("cuCtxSetCurrent")(context));
  auto* const allocate = cuda.Find<CUresult(CUdeviceptr*, std::size_t)>("cuMemAlloc", "_v2");
  auto* const async = cuda.Find<CUresult(CUdeviceptr*, std::size_t, CUstream)>("cuMemAllocAsync");
  CUdeviceptr block = 0;
  CHECK(allocate(&block, 1));
  CHECK(cuda.Find<CUresult(CUdeviceptr, CUstream)>("cuMemFreeAsync")(block, nullptr));
  CHECK(async(&block, 2, nullptr));
  CHECK(cuda.Find<CUresult(CUdeviceptr)>("cuMemFree", "_v2")(block));
  CHECK_AT("plain", allocate(&block, 5000));
  CHECK_AT("async", async(&block, 3000, nullptr));
  harness::Checkpoint("end");
}

void Probe() {
  for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, dlopen(nullptr, RTLD_LAZY)}) {
    Fact("found", dlsym(handle, "cuMemAlloc_v2") != nullptr);
    const char* const error = dlerror();
    Fact("explained", error != nullptr && std::strstr(error, "cuMemAlloc_v2") != nullptr);
  }
  Fact("in_libc", dlsym(dlopen("libc.so.6", RTLD_LAZY), "cuInit") != nullptr);
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  dlerror();
  Fact("in_driver", dlsym(driver, "cuInit") != nullptr);
  Fact("stale_error", dlerror() != nullptr);
  // The shim wraps this one, and the simulated driver lacks it.
  Fact("newer_function", dlsym(driver, "cuMemGetDefaultMemPool") != nullptr);
}

void RunPlugin(const char* path, int flags) {
  void* const plugin = dlopen(path, RTLD_NOW | flags);
  reinterpret_cast<void (*)()>(dlsym(plugin, "RunPlugin"))();
  dlclose(plugin);
}

// Uses the context that a plugin made out of the shim's sight.
void ComeLate(const char* path) {
  const Loader cuda("dlsym");
  RunPlugin(path, RTLD_DEEPBIND);
  CUdeviceptr block = 0;
  CHECK_AT("late", cuda.Find<CUresult(CUdeviceptr*, std::size_t)>("cuMemAlloc", "_v2")(
                       &block, 6 * harness::kMiB));
  harness::Checkpoint("end");
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string route = argv[1];
  if (route == "probe") {
    Probe();
  } else if (route == "weak") {
    std::size_t total = 0;
    Fact("has_gpu", &cuDeviceTotalMem != nullptr && cuDeviceTotalMem(&total, 0) == CUDA_SUCCESS);
  } else if (route == "plugin" || route == "deepbind") {
    RunPlugin(argv[2], route == "plugin" ? RTLD_LOCAL : RTLD_DEEPBIND);
  } else if (route == "latecomer") {
    ComeLate(argv[2]);
  } else {
    Leak(Loader(route));
  }
}

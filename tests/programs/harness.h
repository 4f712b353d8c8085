// What the test programs share. They print facts as "name=value" lines, and at each checkpoint
// leave the shim's report beside NVML's own figure, for the test to compare.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "include/cumemshim.h"

// Works for the driver's, the runtime's and the libraries' results alike: 0 is success.
#define CHECK(call) harness::Expect((call), 0, #call, __LINE__)
#define CHECK_FAILS(call, error) harness::Expect((call), (error), #call, __LINE__)
// Also prints the line, as the fact `name`, so that no test has to count lines.
#define CHECK_AT(name, call) (CHECK(call), harness::Line(name, __LINE__))

namespace harness {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

inline void Expect(int result, int expected, const char* call, int line) {
  if (result == expected) return;
  std::fprintf(stderr, "line %d: %s gave %d, not %d\n", line, call, result, expected);
  std::fflush(stdout);
  _exit(70);
}

inline void Fact(const char* name, unsigned long long value) {
  std::printf("%s=%llu\n", name, value);
}

inline void Line(const char* name, int line) {
  static thread_local int printed = 0;  // Loops make the same call a million times.
  if (std::exchange(printed, line) != line) Fact(name, line);
}

// Whether to run as the corrected twin.
inline bool Fixed() { return std::getenv("FIXED") != nullptr; }

// Spreads `count` steps evenly over 1.2 seconds, and prints how long they really took.
template <typename Step>
void Paced(int count, const Step& step) {
  using std::chrono::microseconds;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) {
    std::this_thread::sleep_until(start + microseconds(1'200'000) * i / count);
    step(i);
  }
  Fact("paced_microseconds", (std::chrono::steady_clock::now() - start) / microseconds(1));
}

inline std::string Uuid(int device) {
  CUuuid uuid;
  CHECK(reinterpret_cast<CUresult (*)(CUuuid*, CUdevice)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY),
            CUDA_VERSION >= 13000 ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid"))(&uuid, device));
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    char digits[4];
    std::snprintf(digits, sizeof(digits), "%02x", static_cast<unsigned char>(uuid.bytes[i]));
    text += (i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "") + std::string(digits);
  }
  return text;
}

inline void* NvmlFunction(const char* name) {
  return dlsym(dlopen("libnvidia-ml.so.1", RTLD_LAZY), name);
}

inline bool StartNvml() {
  static const int error = reinterpret_cast<int (*)()>(NvmlFunction("nvmlInit_v2"))();
  return error == 0;
}

// The sum over the processes on an NVML device that `counts` accepts.
template <typename Filter>
unsigned long long NvmlSum(void* device, const Filter& counts) {
  struct Process {
    int pid;
    unsigned long long used;
    unsigned instances[2];
  } processes[256];
  unsigned count = 256;
  CHECK(reinterpret_cast<int (*)(void*, unsigned*, Process*)>(
      NvmlFunction("nvmlDeviceGetComputeRunningProcesses_v3"))(device, &count, processes));
  unsigned long long sum = 0;
  for (unsigned i = 0; i < count; ++i) sum += counts(processes[i].pid) ? processes[i].used : 0;
  return sum;
}

// 0 if NVML does not list this process.
inline unsigned long long NvmlUsed(int device) {
  if (!StartNvml()) return 0;
  void* handle = nullptr;
  CHECK(reinterpret_cast<int (*)(const char*, void**)>(NvmlFunction("nvmlDeviceGetHandleByUUID"))(
      Uuid(device).c_str(), &handle));
  return NvmlSum(handle, [](int pid) { return pid == getpid(); });
}

// Writes NAME.json and NAME.nvml, which has a line for each of the first `devices` GPUs.
inline void Checkpoint(const std::string& name, int devices = 1) {
  if (cumemshim_write_report((name + ".json").c_str()) != 0) return;
  std::ofstream nvml(name + ".nvml");
  for (int device = 0; device < devices; ++device) nvml << NvmlUsed(device) << "\n";
}

}  // namespace harness

#include "shim/driver/queries.h"

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "shim/driver/loader.h"

namespace cumemshim {
namespace {

template <typename Signature>
void Bind(DriverFunction<Signature>& target, const char* name) {
  void* const driver = OpenDriver(Load::kIfNeeded);
  if (driver != nullptr && target.function == nullptr) {
    target.function = reinterpret_cast<Signature*>(FindQuietly(driver, name));
  }
}

std::string FormatUuid(const CUuuid& uuid) {
  std::string text = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  for (const std::size_t at : {20, 16, 12, 8}) text.insert(at, 1, '-');
  return "GPU-" + text;
}

}  // namespace

DriverQueries DriverQueries::Resolve() {
  DriverQueries queries;
  Bind(queries.device_count_, "cuDeviceGetCount");
  Bind(queries.device_name_, "cuDeviceGetName");
  Bind(queries.device_uuid_, "cuDeviceGetUuid_v2");
  Bind(queries.device_uuid_, "cuDeviceGetUuid");
  Bind(queries.device_total_, "cuDeviceTotalMem_v2");
  Bind(queries.device_attribute_, "cuDeviceGetAttribute");
  Bind(queries.device_pool_, "cuDeviceGetMemPool");
  Bind(queries.primary_state_, "cuDevicePrimaryCtxGetState");
  Bind(queries.current_context_, "cuCtxGetCurrent");
  Bind(queries.current_device_, "cuCtxGetDevice");
  Bind(queries.push_context_, "cuCtxPushCurrent_v2");
  Bind(queries.pop_context_, "cuCtxPopCurrent_v2");
  Bind(queries.stream_context_, "cuStreamGetCtx");
  Bind(queries.stream_capturing_, "cuStreamIsCapturing");
  Bind(queries.exchange_capture_mode_, "cuThreadExchangeStreamCaptureMode");
  Bind(queries.pool_attribute_, "cuMemPoolGetAttribute");
  Bind(queries.memory_info_, "cuMemGetInfo_v2");
  return queries;
}

bool DriverHasStarted() {
  DriverFunction<CUresult(int*)> device_count;
  Bind(device_count, "cuDeviceGetCount");
  int count = 0;
  return device_count(&count);
}

std::vector<GpuDescription> DriverQueries::DescribeGpus() const {
  int count = 0;
  device_count_(&count);
  std::vector<GpuDescription> gpus(std::clamp<int>(count, 0, kMaxDevices));
  for (std::size_t i = 0; i < gpus.size(); ++i) gpus[i] = DescribeGpu(static_cast<int>(i));
  return gpus;
}

GpuDescription DriverQueries::DescribeGpu(int device) const {
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    device_attribute_(&value, name, device);
    return static_cast<std::uint32_t>(value);
  };
  std::array<char, 256> name{};
  CUuuid uuid{};
  size_t total = 0;
  device_name_(name.data(), static_cast<int>(name.size()) - 1, device);
  device_uuid_(&uuid, device);
  device_total_(&total, device);
  return {.info = {.uuid = FormatUuid(uuid),
                   .name = name.data(),
                   .integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
                   .total = total},
          .kernel = {.pci = {attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                             attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                             attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)},
                     .resident_threads =
                         std::uint64_t{attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)} *
                         attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)}};
}

CUcontext DriverQueries::CurrentContext() const {
  CUcontext context = nullptr;
  return current_context_(&context) ? context : nullptr;
}

int DriverQueries::CurrentDevice() const {
  CUdevice device = -1;
  return current_device_(&device) ? device : -1;
}

int DriverQueries::DeviceOf(CUstream stream) const {
  CUcontext context = nullptr;
  if (!stream_context_(stream, &context) || context == CurrentContext() ||
      !push_context_(context)) {
    return CurrentDevice();
  }
  const int device = CurrentDevice();
  pop_context_(&context);
  return device;
}

bool DriverQueries::IsCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return stream_capturing_(stream, &status) && status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool DriverQueries::PrimaryContextIsActive(int device) const {
  unsigned flags = 0;
  int active = 0;
  return !primary_state_(device, &flags, &active) || active != 0;
}

CUmemoryPool DriverQueries::CurrentPool(int device) const {
  CUmemoryPool pool = nullptr;
  return device_pool_(&pool, device) ? pool : nullptr;
}

std::optional<Bytes> DriverQueries::PoolReserved(Handle pool) const {
  // In any other mode this query would invalidate a capture that is under way.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!exchange_capture_mode_(&mode)) return std::nullopt;
  cuuint64_t reserved = 0;
  const bool known = pool_attribute_(reinterpret_cast<CUmemoryPool>(Index(pool)),
                                     CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
  exchange_capture_mode_(&mode);
  return known ? std::optional<Bytes>(reserved) : std::nullopt;
}

std::optional<Bytes> DriverQueries::FreeMemory() const {
  size_t free = 0;
  size_t total = 0;
  return memory_info_(&free, &total) ? std::optional<Bytes>(free) : std::nullopt;
}

}  // namespace cumemshim

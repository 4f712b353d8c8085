#include "shim/driver/driver_api.h"

#include "shim/os/loader.h"

namespace cumemshim {
namespace {

void* FindInDriver(const char* symbol) {
  void* const driver = OpenDriver(Load::kIfNeeded);
  return driver != nullptr ? FindQuietly(driver, symbol) : nullptr;
}

}  // namespace

DriverApi DriverApi::Resolve() {
  DriverApi api;
#define BIND_FUNCTION(member, symbol) api.member.Bind(FindInDriver(#symbol));
  CUMEMSHIM_DRIVER_FUNCTIONS(BIND_FUNCTION)
#undef BIND_FUNCTION
  api.device_uuid.Bind(FindInDriver("cuDeviceGetUuid"));
  api.function_name.Bind(FindInDriver("cuFuncGetName"));
  api.kernel_name.Bind(FindInDriver("cuKernelGetName"));
  api.record_context.Bind(FindInDriver("cuCtxRecordEvent"));
  return api;
}

bool DriverHasStarted() {
  decltype(DriverApi::device_count) device_count;
  device_count.Bind(FindInDriver("cuDeviceGetCount"));
  int count = 0;
  return device_count(&count);
}

}  // namespace cumemshim

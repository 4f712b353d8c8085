#include "tests/sim/kernel_client.h"

#include <cstdio>

namespace sim {

template <typename Request>
void KernelClient::Send(Request& request) {
  Transfer transfer{Request::kNumber, sizeof(request), &request};
  const int result = route_ == "hidden"     ? sim_request(kIoctl<Request>, &request)
                     : route_ == "transfer" ? ioctl(fd_, kIoctl<Transfer>, &transfer)
                                            : ioctl(fd_, kIoctl<Request>, &request);
  if (result != 0) {
    std::perror("the simulated driver needs libsimkernel.so in LD_PRELOAD");
    std::abort();
  }
}

void KernelClient::Open() {
  route_ = Option("SIMGPU_ROUTE", "alloc");
  fd_ = sim_open_device();
  VersionCheck check{};
  Option("SIMGPU_VERSION", "580.95.05").copy(check.version.data(), check.version.size() - 1);
  if (check.version[0] != '\0') Send(check);
  CardInfo cards{};
  Send(cards);
  client_ = AllocateObject(0, kClientClass, nullptr);
  for (int gpu = 0; gpu < GpuCount(); ++gpu) {
    IdInfo id{.gpu_id = GpuId(gpu)};
    Control control{client_, client_, kGetIdInfo, 0, &id, sizeof(id)};
    Send(control);
    devices_.push_back(AllocateObject(client_, kDeviceClass, &id.device_instance));
    subdevices_.push_back(AllocateObject(devices_.back(), kSubdeviceClass, nullptr));
  }
}

U32 KernelClient::AllocateObject(U32 parent, U32 object_class, void* parameters) {
  if (spare_handles_.empty()) spare_handles_.push_back(next_handle_++);
  const auto send = [&](auto request) -> U32 {
    request.parameters_size = sizeof(MemoryParameters);
    Send(request);
    if (request.status != 0) return 0;
    spare_handles_.pop_back();
    return request.handle;
  };
  const U32 handle = spare_handles_.back();
  return route_ == "short" ? send(ShortAlloc{client_, parent, handle, object_class, parameters})
                           : send(Alloc{client_, parent, handle, object_class, parameters});
}

U32 KernelClient::AllocateVideo(int gpu, U64 size, U32 attribute) {
  if (route_ == "heap") {
    HeapControl request{.client = client_,
                        .parent = subdevices_[gpu],
                        .function = HeapControl::kAllocate,
                        .attribute = attribute,
                        .size = size};
    Send(request);
    return request.status == 0 ? request.handle : 0;
  }
  MemoryParameters parameters{.attribute = attribute, .size = size};
  return AllocateObject(devices_[gpu], kVideoMemoryClass, &parameters);
}

U32 KernelClient::AllocateSystem(int gpu, U64 size) {
  MemoryParameters parameters{.size = size};
  return AllocateObject(devices_[gpu], kSystemMemoryClass, &parameters);
}

void KernelClient::FreeMemory(U32 handle) {
  if (route_ == "heap") {
    HeapControl request{.client = client_,
                        .function = HeapControl::kFree,
                        .handle = handle,
                        .type_or_free_flags = 1};
    Send(request);
  } else {
    Free request{client_, 0, handle};
    Send(request);
    spare_handles_.push_back(handle);
  }
}

}  // namespace sim

#include "shim/kernel/rm_request.h"

#include <sys/ioctl.h>

#include <charconv>
#include <cstring>

namespace cumemshim {
namespace {

constexpr unsigned kIoctlType = 'F';

// Request numbers, each with the sizes of its argument that we know.
constexpr unsigned kAllocMemory = 0x27;  // 56
constexpr unsigned kFree = 0x29;         // 16
constexpr unsigned kControl = 0x2a;      // 32
constexpr unsigned kAlloc = 0x2b;        // 32 or 48
constexpr unsigned kHeapControl = 0x4a;  // 184
constexpr unsigned kCardInfo = 0xc8;     // 72 for each card
constexpr unsigned kVersion = 0xd2;      // 72
constexpr unsigned kTransfer = 0xd3;     // 16; wraps any other
constexpr std::size_t kCardSize = 72;

constexpr std::uint32_t kSystemMemoryClass = 0x3e;
constexpr std::uint32_t kNoMemory = 0x51;
constexpr std::uint32_t kPoolAttribute = 0x20000000;

template <typename T>
T Load(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(value));
  return value;
}
std::uint32_t Word(const std::byte* at) { return Load<std::uint32_t>(at); }
std::byte* Pointer(const std::byte* at) { return static_cast<std::byte*>(Load<void*>(at)); }

bool IsKnown(unsigned number, std::size_t length) {
  switch (number) {
    case kFree:
    case kTransfer:
      return length == 16;
    case kAllocMemory:
      return length == 56;
    case kControl:
      return length == 32;
    case kAlloc:
      return length == 32 || length == 48;
    case kHeapControl:
      return length == 184;
    case kCardInfo:
      return length % kCardSize == 0;
    case kVersion:
      return length == 72;
    default:
      return false;
  }
}

}  // namespace

bool RmRequest::MayMatter(unsigned long number) {
  return _IOC_TYPE(number) == kIoctlType && _IOC_DIR(number) == (_IOC_READ | _IOC_WRITE) &&
         IsKnown(_IOC_NR(number), _IOC_SIZE(number));
}

RmRequest::RmRequest(unsigned long number, void* argument)
    : length_(_IOC_SIZE(number)), bytes_(static_cast<std::byte*>(argument)) {
  if (!MayMatter(number) || bytes_ == nullptr) return;
  unsigned request = _IOC_NR(number);
  if (request == kTransfer) {
    request = Word(bytes_);
    length_ = Word(bytes_ + 4);
    bytes_ = Pointer(bytes_ + 8);
    if (!IsKnown(request, length_) || bytes_ == nullptr) return;
  }
  handle_ = bytes_ + 8;
  if (request == kAlloc) {
    proves_known_layout_ = length_ == 48;
    ClassifyAlloc(length_ == 48 ? 40 : 28);
  } else if (request == kAllocMemory && Word(bytes_ + 12) == kSystemMemoryClass) {
    type_ = Type::kNewSystemMemory;
    size_ = bytes_ + 32;
    size_is_limit_ = true;
    status_ = bytes_ + 40;
  } else if (request == kFree) {
    type_ = Type::kFree;
    status_ = bytes_ + 12;
  } else if (request == kHeapControl) {
    ClassifyHeapControl();
  } else if (request == kControl) {
    ClassifyControl();
  } else if (request == kCardInfo) {
    type_ = Type::kCardInfo;
  } else if (request == kVersion) {
    type_ = Type::kVersion;
  }
}

void RmRequest::ClassifyAlloc(std::size_t status_offset) {
  status_ = bytes_ + status_offset;
  parameters_ = Pointer(bytes_ + 16);
  const std::uint32_t object_class = Word(bytes_ + 12);
  if (object_class == 0x0 || object_class == 0x1 || object_class == 0x41) {
    type_ = Type::kNewClient;
  } else if (object_class == 0x80) {
    type_ = Type::kNewDevice;
  } else if (object_class == 0x2080) {
    type_ = Type::kNewSubdevice;
  } else if ((object_class == 0x40 || object_class == kSystemMemoryClass) &&
             parameters_ != nullptr) {
    type_ = object_class == 0x40 ? Type::kNewVideoMemory : Type::kNewSystemMemory;
    size_ = parameters_ + 64;
    is_for_pool_ = (Word(parameters_ + 24) & kPoolAttribute) != 0;
  }
}

// The older route. Which kind of memory it means is spread over three fields.
void RmRequest::ClassifyHeapControl() {
  struct Layout {
    std::uint32_t function;
    std::size_t attribute, size, second_attribute;
  };
  constexpr std::uint32_t kFreeFunction = 3;
  constexpr std::uint32_t kVirtualFlag = 0x80000;
  status_ = bytes_ + 20;
  handle_ = bytes_ + 44;
  const std::uint32_t function = Word(bytes_ + 8);
  if (function == kFreeFunction && (Word(bytes_ + 48) & 1) != 0) type_ = Type::kFree;
  for (const Layout& layout : {Layout{2, 56, 88, 144}, {6, 64, 88, 144}, {14, 56, 80, 136}}) {
    if (function != layout.function) continue;
    const std::uint32_t attribute = Word(bytes_ + layout.attribute);
    const bool only_addresses = (Word(bytes_ + 52) & kVirtualFlag) != 0;
    const bool extended_memory = (Word(bytes_ + layout.second_attribute) >> 24 & 1) != 0;
    const bool in_video_memory = (attribute >> 25 & 3) == 0;
    if (only_addresses || extended_memory) return;
    type_ = in_video_memory ? Type::kNewVideoMemory : Type::kNewSystemMemory;
    size_ = bytes_ + layout.size;
    is_for_pool_ = (attribute & kPoolAttribute) != 0;
  }
}

void RmRequest::ClassifyControl() {
  constexpr std::uint32_t kGetIdInfo = 0x202;
  constexpr std::uint32_t kGetIdInfoV2 = 0x205;
  status_ = bytes_ + 28;
  parameters_ = Pointer(bytes_ + 16);
  const std::uint32_t command = Word(bytes_ + 8);
  if ((command == kGetIdInfo || command == kGetIdInfoV2) && parameters_ != nullptr &&
      Word(bytes_ + 24) >= 12) {
    type_ = Type::kDeviceInstance;
  }
}

RmObject RmRequest::object() const {
  return {Word(type_ == Type::kNewClient ? handle_ : bytes_), Word(handle_)};
}

RmObject RmRequest::parent() const { return {Word(bytes_), Word(bytes_ + 4)}; }

Bytes RmRequest::size() const { return Load<Bytes>(size_) + (size_is_limit_ ? 1 : 0); }

void RmRequest::Refuse() { std::memcpy(status_, &kNoMemory, sizeof(kNoMemory)); }

bool RmRequest::Succeeded() const { return status_ == nullptr || Word(status_) == 0; }

bool RmRequest::RanOutOfMemory() const { return Word(status_) == kNoMemory; }

std::uint32_t RmRequest::DeviceInstance() const {
  if (type_ == Type::kDeviceInstance) return Word(parameters_ + 8);
  return parameters_ == nullptr ? 0 : Word(parameters_);
}

std::uint32_t RmRequest::GpuId() const { return Word(parameters_); }

std::vector<std::pair<std::uint32_t, PciAddress>> RmRequest::Cards() const {
  std::vector<std::pair<std::uint32_t, PciAddress>> cards;
  for (const std::byte* card = bytes_; card < bytes_ + length_; card += kCardSize) {
    if (Load<std::uint8_t>(card) == 0) continue;
    cards.emplace_back(Word(card + 16), PciAddress{Word(card + 4), Load<std::uint8_t>(card + 8),
                                                   Load<std::uint8_t>(card + 9)});
  }
  return cards;
}

std::optional<int> RmRequest::DriverVersion() const {
  const auto* const text = reinterpret_cast<const char*>(bytes_ + 8);
  int major = 0;
  std::from_chars(text, text + 64, major);
  return major > 0 ? std::optional(major) : std::nullopt;
}

}  // namespace cumemshim

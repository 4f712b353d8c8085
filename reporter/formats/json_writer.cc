#include <nlohmann/json.hpp>

#include "reporter/formats/json.h"
#include "reporter/formats/json_fields.h"

namespace cumemshim {
namespace {

using OrderedJson = nlohmann::ordered_json;

class Writer {
 public:
  void operator()(const char* name, auto& value) { object_[name] = Encode(value); }
  void Optional(const char* name, auto& value) { (*this)(name, value); }
  void UnlessNull(const char* name, auto& value) {
    if (value) (*this)(name, value);
  }
  void Derived(const char* name, auto value) { (*this)(name, value); }

  template <typename T>
  static OrderedJson Encode(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else {
      Writer writer;
      Fields(writer, value);
      return std::move(writer.object_);
    }
  }

  template <typename T>
  static OrderedJson Encode(std::optional<T>& value) {
    return value ? Encode(*value) : OrderedJson();
  }

  template <typename T>
  static OrderedJson Encode(std::vector<T>& values) {
    OrderedJson array = OrderedJson::array();
    for (T& value : values) array.push_back(Encode(value));
    return array;
  }

 private:
  OrderedJson object_ = OrderedJson::object();
};

}  // namespace

std::string ToJson(Summary summary) {
  const OrderedJson json =
      summary.IsOneProcess() ? Writer::Encode(summary.processes[0]) : Writer::Encode(summary);
  return json.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace cumemshim

// The schema follows from the list of fields, so it cannot drift from what is written and read.
#include <nlohmann/json.hpp>
#include <typeinfo>

#include "reporter/formats/json.h"
#include "reporter/formats/json_fields.h"
#include "reporter/symbols/names.h"

namespace cumemshim {
namespace {

using Schema = nlohmann::ordered_json;

class Describer {
 public:
  explicit Describer(Schema& definitions) : definitions_(definitions) {}

  void operator()(const char* name, auto& value) {
    Optional(name, value);
    object_["required"].push_back(name);
  }
  void Optional(const char* name, auto& value) { object_["properties"][name] = Describe(value); }
  void UnlessNull(const char* name, auto& value) { Optional(name, value); }
  void Derived(const char* name, auto value) { (*this)(name, value); }

  template <typename T>
  Schema Describe(T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      return {{"type", "string"}};
    } else if constexpr (std::is_same_v<T, bool>) {
      return {{"type", "boolean"}};
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      return {{"type", "integer"}};
    } else if constexpr (std::is_integral_v<T>) {
      return {{"type", "integer"}, {"minimum", 0}};
    } else if constexpr (std::is_floating_point_v<T>) {
      return {{"type", "number"}};
    } else {
      const std::string qualified = Demangle(std::string("_Z") + typeid(T).name());
      const std::string name = qualified.substr(qualified.rfind(':') + 1);
      Describer members(definitions_);
      Fields(members, value);
      definitions_[name] = std::move(members.object_);
      return {{"$ref", "#/$defs/" + name}};
    }
  }

  template <typename T>
  Schema Describe(std::optional<T>& value) {
    return {{"anyOf", {Describe(value.emplace()), {{"type", "null"}}}}};
  }

  template <typename T>
  Schema Describe(std::vector<T>& values) {
    return {{"type", "array"}, {"items", Describe(values.emplace_back())}};
  }

 private:
  Schema& definitions_;
  Schema object_ = {{"type", "object"}};
};

}  // namespace

std::string JsonSchema() {
  Schema definitions;
  Report report;
  Summary summary;
  const Schema either = {Describer(definitions).Describe(report),
                         Describer(definitions).Describe(summary)};
  for (const char* top : {"Report", "Summary"}) {
    definitions[top]["properties"]["schema"] = {{"const", kReportSchema}};
    definitions[top]["properties"]["verdict"] = {{"enum", {"pass", "warn", "fail"}}};
  }
  // A definition a line keeps the published file's changes readable.
  std::string text = R"({"$schema": "https://json-schema.org/draft/2020-12/schema",
 "title": "A cumemshim report, of one process or of a job",
 "oneOf": )" + either.dump() +
                     ",\n \"$defs\": {";
  for (const auto& entry : definitions.items()) {
    text += text.ends_with('{') ? "\n  " : ",\n  ";
    text += Schema(entry.key()).dump() + ": " + entry.value().dump();
  }
  return text + "\n}}\n";
}

}  // namespace cumemshim

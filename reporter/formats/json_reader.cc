#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reporter/formats/json.h"
#include "reporter/formats/json_fields.h"

namespace cumemshim {
namespace {

using Json = nlohmann::json;

class Reader {
 public:
  Reader(const Json& json, std::string path) : json_(json), path_(std::move(path)) {}

  void operator()(const char* name, auto& value) const {
    if (!json_.contains(name)) throw BadReport("the field " + PathTo(name) + " is missing");
    Optional(name, value);
  }
  void Optional(const char* name, auto& value) const {
    if (json_.contains(name)) Reader(json_.at(name), PathTo(name)).Decode(value);
  }
  void UnlessNull(const char* name, auto& value) const { Optional(name, value); }
  void Derived(const char* /*name*/, auto /*value*/) const {}

  template <typename T>
  void Decode(T& value) const {
    if constexpr (std::is_same_v<T, std::string>) {
      Expect(json_.is_string(), "text");
    } else if constexpr (std::is_same_v<T, bool>) {
      Expect(json_.is_boolean(), "true or false");
    } else if constexpr (std::is_integral_v<T>) {
      Expect(json_.is_number_unsigned() && std::in_range<T>(json_.get<std::uint64_t>()),
             "a whole number, not negative");
    } else if constexpr (std::is_floating_point_v<T>) {
      Expect(json_.is_number(), "a number");
    } else {
      Expect(json_.is_object(), "an object");
      Fields(*this, value);
    }
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) json_.get_to(value);
  }

  template <typename T>
  void Decode(std::optional<T>& value) const {
    if (!json_.is_null()) Decode(value.emplace());
  }

  template <typename T>
  void Decode(std::vector<T>& values) const {
    Expect(json_.is_array(), "a list");
    for (const Json& item : json_) {
      const Reader reader(item, absl::StrCat(path_, "[", values.size(), "]"));
      reader.Decode(values.emplace_back());
    }
  }

 private:
  std::string PathTo(const char* name) const { return path_.empty() ? name : path_ + "." + name; }
  void Expect(bool holds, const char* what) const {
    if (!holds) throw BadReport("the field " + path_ + " should be " + what);
  }

  const Json& json_;
  std::string path_;
};

Json Parse(std::string_view text) {
  if (text.empty()) throw BadReport("it is empty");
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    throw BadReport("it is binary or UTF-16; a report is JSON in UTF-8");
  }
  if (text.starts_with("cumemshim:")) throw BadReport("it is a text report; give the JSON one");
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) throw BadReport("it ends too early: the file is cut short");
    throw BadReport(absl::StrCat("it is not valid JSON at byte ", error.byte));
  } catch (const Json::out_of_range&) {
    throw BadReport("it holds a number that is too large");
  }
}

}  // namespace

Report FromJson(std::string_view text) {
  const Json json = Parse(text);
  if (!json.is_object() || !json.contains("schema") || !json.at("schema").is_number_unsigned()) {
    throw BadReport("it is not a cumemshim report: it has no schema number");
  }
  if (const auto schema = json.at("schema").get<std::uint64_t>(); schema != kReportSchema) {
    throw BadReport(absl::StrCat("it has schema ", schema, " and this version reads schema ",
                                 kReportSchema, "; a newer cumemshim may open it"));
  }
  Report report;
  Reader(json, "").Decode(report);
  return report;
}

}  // namespace cumemshim

#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "refuse.hpp"

/// An object's fields. One that is null counts as missing.
class Fields {
 public:
  using Json = nlohmann::json;

  Fields(Json object, std::string prefix)
      : object_(std::move(object)), prefix_(std::move(prefix)) {}

  Json operator[](const std::string& name) const { return object_.value(name, Json()); }
  bool has(const std::string& name) const { return !(*this)[name].is_null(); }
  /// Whether the field is there, and is null.
  bool is_null(const std::string& name) const { return object_.contains(name) && !has(name); }

  void require(bool holds, const std::string& name, const auto&... need) const {
    if (holds) return;
    refuse(prefix_, name, " is ", has(name) ? (*this)[name].dump() : "not set", ", but ", need...);
  }

  /// For a field of which only one value is supported.
  void require_missing_or(const std::string& name, const Json& value) const {
    require(!has(name) || (*this)[name] == value, name, "only ", value.dump(), " is supported");
  }

  Fields object(const std::string& name) const {
    require(!has(name) || (*this)[name].is_object(), name, "must be an object");
    return {has(name) ? (*this)[name] : Json::object(), prefix_ + name + "."};
  }

  bool flag(const std::string& name) const {
    require(!has(name) || (*this)[name].is_boolean(), name, "must be true or false");
    return (*this)[name] == true;
  }

  /// With no fallback, the field must be there.
  double positive(const std::string& name, double fallback = 0) const {
    const Json value = has(name) ? (*this)[name] : Json(fallback);
    require(value.is_number() && value > 0, name, "must be a number above 0");
    return value;
  }

  std::int64_t count(const std::string& name, std::int64_t fallback) const {
    const Json value = has(name) ? (*this)[name] : Json(fallback);
    require(value.is_number_integer() && value > 0 && value <= 1 << 24, name,
            "must be an integer from 1 to 2^24");
    return value;
  }

 private:
  Json object_;
  std::string prefix_;
};

#pragma once

#include <cstddef>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "tensorkit/core/error.hpp"
#include "tensorkit/io/file.hpp"

namespace tensorkit {
namespace detail {

/// Finds syntax errors, and what nlohmann/json lets pass: repeated keys, and nesting deep enough to
/// overflow the stack of whatever walks the result.
class JsonChecker final : public nlohmann::json::json_sax_t {
 public:
  std::string fault;

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    return keys_.back().insert(name).second || refuse(text("the key \"", name, "\" comes twice"));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();  // "[its number] the cause"
    return refuse(message.substr(message.find(' ') + 1, 240));
  }

 private:
  static constexpr std::size_t max_depth = 64;

  bool enter() {
    keys_.emplace_back();
    return keys_.size() <= max_depth || refuse(text("it nests more than ", max_depth, " deep"));
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  bool refuse(std::string_view why) {
    fault = why;
    return false;
  }

  std::vector<std::set<std::string>> keys_;
};

/// `source` names the text in errors.
inline nlohmann::json parse_json_object(std::string_view source, const std::string& contents) {
  // The parser would take a NUL for the end of the text.
  if (const std::size_t at = contents.find('\0'); at != std::string::npos) {
    fail(source, " is not JSON in UTF-8: it has a NUL at byte ", at);
  }
  if (JsonChecker checker; !nlohmann::json::sax_parse(contents, &checker)) {
    fail(source, " is not valid JSON: ", checker.fault);
  }
  nlohmann::json object = nlohmann::json::parse(contents);
  if (!object.is_object()) fail(source, " holds a JSON ", object.type_name(), ", not an object");
  return object;
}

}  // namespace detail

/// The JSON object in a file such as a model's config.json.
inline nlohmann::json read_json_object(const std::filesystem::path& path) {
  return detail::parse_json_object(path.string(), InputFile(path).read_all());
}

}  // namespace tensorkit

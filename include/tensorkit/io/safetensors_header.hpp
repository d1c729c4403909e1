#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/io/file.hpp"
#include "tensorkit/io/json.hpp"

// A safetensors file is a little-endian u64 N, then N bytes of JSON that give each tensor's dtype,
// shape and range of bytes, then those bytes.

namespace tensorkit {

using Metadata = std::map<std::string, std::string>;

namespace detail {

static_assert(std::endian::native == std::endian::little, "tensorkit: files are little-endian");

inline constexpr std::uint64_t max_header_bytes = 100'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";

struct StoredType {
  std::string_view name;
  std::uint64_t bits;
};

/// Every dtype of the format. The first are DType's, in its order.
inline constexpr auto stored_types = std::to_array<StoredType>(
    {{"F32", 32},    {"I32", 32},    {"U32", 32},        {"I64", 64},        {"F16", 16},
     {"BF16", 16},   {"U8", 8},      {"BOOL", 8},        {"I8", 8},          {"I16", 16},
     {"U16", 16},    {"U64", 64},    {"F64", 64},        {"C64", 64},        {"F8_E4M3", 8},
     {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
     {"F6_E3M2", 6}, {"F4", 4}});

constexpr std::string_view stored_name(DType type) {
  return stored_types[static_cast<std::size_t>(type)].name;
}

struct StoredTensor {
  StoredType type{};
  std::vector<std::int64_t> shape;
  std::uint64_t begin = 0;  ///< Counted from the end of the header.
  std::uint64_t end = 0;
};

/// A file's header, which is known to describe all of the file's bytes exactly once.
class SafetensorsHeader {
 public:
  explicit SafetensorsHeader(const InputFile& file) : path_(file.path().string()) {
    const nlohmann::json entries = read_entries(file);
    for (const auto& [name, entry] : entries.items()) {
      if (name == metadata_key) {
        read_metadata(entry);
      } else {
        tensors.emplace(name, read_tensor(name, entry));
      }
    }
    check_ranges(file.size() - data_begin);
  }

  std::uint64_t data_begin = 0;
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;

 private:
  [[noreturn]] void refuse(const Printable auto&... why) const { fail(path_, ": ", why...); }

  nlohmann::json read_entries(const InputFile& file) {
    std::uint64_t length = 0;
    if (file.size() < sizeof length) refuse("its ", file.size(), " bytes are too few for a header");
    file.read(0, sizeof length, &length);
    if (length > max_header_bytes) {
      if (file.read(0, sizeof length) == "version ") {
        refuse("it is a Git LFS pointer; fetch the weights with `git lfs pull`");
      }
      refuse("it is not safetensors: its header's length, ", length, ", is above the limit of ",
             max_header_bytes);
    }
    data_begin = sizeof length + length;
    if (data_begin > file.size()) {
      refuse("it is cut short: its header needs ", data_begin, " bytes, but it has ", file.size());
    }
    const std::string json = file.read(sizeof length, length);
    if (!json.starts_with('{')) refuse("its header does not start with {");
    return parse_json_object(path_ + ": its header", json);
  }

  void read_metadata(const nlohmann::json& entry) {
    if (!entry.is_object() && !entry.is_null()) refuse(metadata_key, " is not an object");
    for (const auto& [key, value] : entry.items()) {
      if (!value.is_string()) refuse(metadata_key, " \"", key, "\" is not a string");
      metadata.emplace(key, value.get<std::string>());
    }
  }

  std::vector<std::int64_t> read_counts(const std::string& name, const nlohmann::json& entry,
                                        const char* field) const {
    const auto is_count = [](const nlohmann::json& value) {
      return value.is_number_unsigned() && std::in_range<std::int64_t>(value.get<std::uint64_t>());
    };
    const auto list = entry.find(field);
    if (list == entry.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_count)) {
      refuse("tensor ", name, " needs ", field, " as a list of integers from 0 to 2^63 - 1");
    }
    return list->get<std::vector<std::int64_t>>();
  }

  StoredTensor read_tensor(const std::string& name, const nlohmann::json& entry) const {
    const auto dtype = entry.find("dtype");
    if (dtype == entry.end() || !dtype->is_string()) refuse("tensor ", name, " has no dtype");
    const auto& type_name = dtype->get_ref<const std::string&>();
    const auto* type = std::ranges::find(stored_types, type_name, &StoredType::name);
    if (type == stored_types.end()) refuse("tensor ", name, " has the unknown dtype ", type_name);

    const std::vector offsets = read_counts(name, entry, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      refuse("tensor ", name, " needs data_offsets as a begin and an end, in that order");
    }
    StoredTensor tensor{*type, read_counts(name, entry, "shape"),
                        static_cast<std::uint64_t>(offsets[0]),
                        static_cast<std::uint64_t>(offsets[1])};
    std::uint64_t bits = type->bits;
    for (const std::int64_t extent : tensor.shape) {
      if (__builtin_mul_overflow(bits, extent, &bits))
        refuse("tensor ", name, "'s shape overflows");
    }
    if (bits % 8 != 0) refuse("tensor ", name, " has ", bits, " bits, which is not whole bytes");
    if (bits / 8 != tensor.end - tensor.begin) {
      refuse("tensor ", name, " needs ", bits / 8, " bytes for its shape and dtype, but has ",
             tensor.end - tensor.begin);
    }
    return tensor;
  }

  void check_ranges(std::uint64_t data_bytes) const {
    std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> ranges;
    ranges.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.begin, tensor.end, name);
    std::sort(ranges.begin(), ranges.end());
    std::uint64_t covered = 0;
    for (const auto& [begin, end, name] : ranges) {
      if (begin < covered) refuse("tensor ", name, " overlaps the one before it");
      if (begin > covered) refuse("there is a gap of ", begin - covered, " bytes before ", name);
      covered = end;
    }
    if (covered > data_bytes) refuse("it is cut short by ", covered - data_bytes, " bytes");
    if (covered < data_bytes) refuse("it has ", data_bytes - covered, " bytes past its tensors");
  }

  std::string path_;
};

}  // namespace detail
}  // namespace tensorkit

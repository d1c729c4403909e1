#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "tensorkit/core/error.hpp"
#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/vk/shader.hpp"

// What a kernel hands to `Context::dispatch`. shaders/dispatch.glsl is the other side.

namespace tensorkit::vulkan {

/// The 128 bytes of push constants that every device has.
inline constexpr std::size_t push_words = 32;
/// Arguments that go in them. The last two words are the address of the others.
inline constexpr std::size_t pushed_arguments = push_words - 2;
/// A dispatch's own specialization constants. Later ids belong to the launch's Program.
inline constexpr std::size_t max_constants = 48;

/// One run of a compute shader.
struct Dispatch {
  const Shader& shader;
  /// Word i is specialization constant i. If the launch has a Program, which must have static
  /// storage, shaders/program.glsl receives that too.
  std::span<const std::uint32_t> constants;
  /// Word i is `argument(i)`. A shader with at most 30 may declare them as its own push constants.
  std::span<const std::uint32_t> arguments;
  /// The shader learns its place from `group_index()`, which may run a little past this.
  std::int64_t groups = 1;
  /// Arithmetic that outweighs the operands' bytes, so that submissions can be kept short.
  std::int64_t flops = 0;
  /// Whether to run in full subgroups of `Features::subgroup_size`, which must divide the group's
  /// size along x. Means nothing without `Features::subgroups`.
  bool full_subgroups = false;
  /// Whether it may run beside the previous dispatch, which must be of the same launch.
  bool overlaps_previous = false;
};

/// A list of constants or arguments under construction.
template <std::size_t Capacity = 256>
class Words {
 public:
  Words() {}  // NOLINT(modernize-use-equals-default): leaves the storage untouched

  /// Appends one word for each integer or enumerator (its low 32 bits) and each float, and three
  /// for a Divider.
  template <class... Values>
  Words& add(const Values&... values) {
    (append(values), ...);
    return *this;
  }

  /// Appends two words, the low one first.
  Words& add_address(std::uint64_t address) { return add(address, address >> 32U); }

  std::size_t size() const { return size_; }
  std::uint32_t& operator[](std::size_t index) { return words_[index]; }
  operator std::span<const std::uint32_t>() const { return {words_.data(), size_}; }

 private:
  template <class Value>
    requires std::integral<Value> || std::is_enum_v<Value>
  void append(Value value) {
    if (size_ == Capacity) detail::fail("Vulkan: a dispatch has more than ", Capacity, " words");
    words_[size_++] = static_cast<std::uint32_t>(value);
  }
  void append(std::same_as<float> auto value) { append(std::bit_cast<std::uint32_t>(value)); }
  void append(const gpu::Divider& by) { add(by.divisor, by.multiplier, by.shift); }
  void append(std::span<const std::uint32_t> words) {
    for (const std::uint32_t word : words) append(word);
  }

  std::array<std::uint32_t, Capacity> words_;
  std::size_t size_ = 0;
};

}  // namespace tensorkit::vulkan

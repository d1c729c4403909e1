#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include <tensorkit/core/dtype.hpp>

// The table of cases, which tensorkit and all its peers share. Its rows are in cases/.

namespace bench {

namespace tk = tensorkit;

using Extents = std::vector<std::int64_t>;

/// The least that one call must do.
struct Work {
  double bytes = 0;
  double flops = 0;  ///< Given only for ops that arithmetic bounds.
};

/// How the operands that have the case's shape lie in memory.
enum class View : std::uint8_t {
  dense,
  sliced,      ///< All but the first column of a wider array.
  transposed,  ///< With the last two axes swapped.
};
inline constexpr std::array view_names{"dense", "sliced", "transposed"};

struct Case {
  std::string group;
  std::string op;
  tk::DType type = tk::DType::f32;
  Extents shape;  ///< The main operand's, unless the op's row of the table says otherwise.
  Work work;
  View view = View::dense;
  bool eager = false;  ///< Timed by the host as it is called, and not in a replay.

  std::int64_t count() const {
    return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
  }
  std::int64_t width() const { return shape.back(); }
  std::int64_t rows() const { return count() / width(); }
  /// The size of one array of this shape and type.
  double array_bytes() const { return static_cast<double>(count() * tk::size_of(type)); }
};

using Cost = std::function<Work(const Case&)>;

/// Adds a case for each type and shape. Returns true, so that it can initialise a variable.
bool add_cases(const std::string& group, const std::string& op, const std::vector<tk::DType>& types,
               const std::vector<Extents>& shapes, const Cost& cost);

/// Cases of the table's ops that `seed` draws, with their work left out.
std::vector<Case> sweep_cases(std::uint64_t seed);

/// The cost of reading or writing `arrays` whole arrays, and `row_bytes` more for each row.
inline Cost streams(int arrays, std::int64_t row_bytes = 0) {
  return [=](const Case& c) { return Work{arrays * c.array_bytes() + 1.0 * row_bytes * c.rows()}; };
}

/// The sizes of a Llama model's parameters, from {layers, width, kv width, mlp width, vocabulary}.
inline Extents parameter_sizes(const Extents& model) {
  const std::int64_t width = model.at(1);
  Extents sizes{model.at(4) * width, width};
  for (std::int64_t layer = 0; layer < model[0]; ++layer) {
    sizes.insert(sizes.end(), 2, width);
    sizes.insert(sizes.end(), 2, width * width);
    sizes.insert(sizes.end(), 2, width * model[2]);
    sizes.insert(sizes.end(), 3, width * model[3]);
  }
  return sizes;
}

}  // namespace bench

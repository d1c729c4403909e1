#include "harness/runner.hpp"

namespace bench {
namespace {

/// One for all calls of a batch: a table each would not fit.
std::shared_ptr<Tensor<float>> shared_table(const tk::Shape& shape) {
  static std::weak_ptr<Tensor<float>> last;
  std::shared_ptr<Tensor<float>> table = last.lock();
  if (!table || table->shape() != shape) {
    last = table = std::make_shared<Tensor<float>>(normal<float>(shape));
  }
  return table;
}

[[maybe_unused]] const bool index_defined = [] {
  define("repeat", [](const auto& in) {
    return [x = in.normal({in.width()}), shape = in.shape] { return tk::repeat(x, shape); };
  });
  define("repeat_back", [](const auto& in) {
    return [dy = in.normal(), width = in.width()] { return tk::repeat_back(dy, {width}); };
  });
  define("concat", [](const auto& in) {
    const tk::Shape half{in.rows(), in.width() / 2};
    return [a = in.normal(half), b = in.normal(half)] { return tk::concat(a, b, -1); };
  });
  define("get_rows", [](const auto& in) {
    return [table = in.normal(), at = permutation(in.rows())] { return tk::get_rows(table, at); };
  });
  define("get_rows_back", [](const auto& in) {
    return [dy = in.normal(), at = permutation(in.rows())] {
      return tk::get_rows_back(dy, at, at.size());
    };
  });
  define("get_rows_back_add", [](const auto& in) {
    static std::uint64_t seed = 0;
    const Tensor<float> ranks = tk::rand(device(), {in.shape[0]}, ++seed);
    const Tensor<std::int32_t> at = tk::cast<std::int32_t>(tk::pow(in.shape[2], ranks) - 1);
    return [sums = shared_table({in.shape[2], in.shape[1]}),
            dy = in.normal({in.shape[0], in.shape[1]}), at] {
      tk::get_rows_back_add(*sums, dy, at);
      return sums;
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench

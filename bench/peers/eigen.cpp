// The f32 cases in plain Eigen, on one thread, into outputs that exist already.

#include <cmath>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "tensorkit/cpu/eigen.hpp"  // Eigen itself, without the false warnings of GCC 12

#include "harness/harness.hpp"
#include "peers/noise.hpp"

namespace bench {
namespace {

using Rows = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Array<float, 1, Eigen::Dynamic>;
using Call = std::function<void()>;

Rows normal(Eigen::Index rows, Eigen::Index width) {
  Rows values(rows, width);
  fill_normal({values.data(), static_cast<std::size_t>(values.size())});
  return values;
}

Rows normal(const Case& c) { return normal(c.rows(), c.width()); }

void define(const std::string& op, const std::function<Call(const Case&)>& make) {
  implement(op, [make](const Case& c) -> Timer {
    if (tk::size_of(c.type) != 4) return {};
    std::vector<Call> calls(batch_size(c));
    for (Call& call : calls) call = make(c);
    return [calls = std::move(calls)] {
      const double seconds = host_seconds([&] {
        for (const Call& call : calls) call();
      });
      return seconds / static_cast<double>(calls.size());
    };
  });
}

/// `body` takes a row of each of `Count` arrays of the case's shape.
template <std::size_t Count>
void define_rows(const std::string& op, auto body) {
  define(op, [body](const Case& c) {
    std::array<Rows, Count> arrays;
    for (Rows& array : arrays) array = normal(c);
    return [body, arrays = std::move(arrays)]() mutable {
      for (Eigen::Index i = 0; i < arrays[0].rows(); ++i) {
        std::apply([&](auto&... array) { body(array.row(i)...); }, arrays);
      }
    };
  });
}

float inverse_rms(const auto& x) { return 1 / std::sqrt(x.square().mean() + norm_eps); }

Call adamw(const Extents& sizes) {
  std::vector<std::array<Row, 4>> entries;
  for (const std::int64_t n : sizes) {
    entries.push_back({normal(1, n), normal(1, n), normal(1, n), normal(1, n).abs()});
  }
  return [entries = std::move(entries)]() mutable {
    for (auto& [w, g, m, v] : entries) {
      m = 0.9F * m + 0.1F * g;
      v = 0.999F * v + 0.001F * g.square();
      w = 0.99999F * w - 1.5e-3F * m / (v.sqrt() * 10.0F + 1e-8F);
    }
  };
}

void define_maps() {
  define_rows<5>("stream", [](auto y, auto a, auto b, auto c, auto d) { y = a + b + c + d; });
  define_rows<3>("sub", [](auto y, auto a, auto b) { y = a - b; });
  define_rows<2>("silu", [](auto y, auto x) { y = x * x.logistic(); });
  define_rows<3>("silu_back", [](auto dx, auto dy, auto x) {
    dx = dy * x.logistic() * (1 + x * (1 - x.logistic()));
  });
  define_rows<5>("fused_map", [](auto y, auto a, auto b, auto c, auto d) {
    y = a * b + c * c.logistic() * d - 0.5F * a;
  });
  define("adamw", [](const Case& c) { return adamw({c.count()}); });
  define("adamw_model", [](const Case& c) { return adamw(parameter_sizes(c.shape)); });
}

void define_reductions() {
  define("sum", [](const Case& c) { return [x = normal(c), y = 0.0F]() mutable { y = x.sum(); }; });
  define("squared_error", [](const Case& c) {
    return [a = normal(c), b = normal(c), y = 0.0F]() mutable { y = (a - b).square().sum(); };
  });
  define("count_equal", [](const Case& c) {
    const auto integers = [&] { return normal(c).cast<int>().eval(); };
    return [a = integers(), b = integers(), y = Eigen::Index{}]() mutable { y = (a == b).count(); };
  });
  define("argmax", [](const Case& c) {
    return [x = normal(c), y = std::vector<int>(c.rows())]() mutable {
      for (Eigen::Index i = 0; i < x.rows(); ++i) x.row(i).maxCoeff(&y[i]);
    };
  });
  define("repeat_back", [](const Case& c) {
    return [dy = normal(c), dx = Row(c.width())]() mutable {
      dx.setZero();
      for (const auto& row : dy.rowwise()) dx += row;
    };
  });
}

void define_row_ops() {
  define_rows<2>("rms_norm", [](auto y, auto x) { y = x * inverse_rms(x); });
  define_rows<3>("rms_norm_back", [](auto dx, auto dy, auto x) {
    const float r = inverse_rms(x);
    dx = r * (dy - x * (r * r * (x * dy).mean()));
  });
  define_rows<2>("softmax", [](auto y, auto x) {
    y = (x - x.maxCoeff()).exp();
    y *= 1 / y.sum();
  });
  define_rows<3>("softmax_back", [](auto dx, auto dy, auto y) { dx = y * (dy - (y * dy).sum()); });
  define_rows<2>("log_softmax", [](auto y, auto x) {
    const float top = x.maxCoeff();
    y = x - (top + std::log((x - top).exp().sum()));
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  bench::define_maps();
  bench::define_reductions();
  bench::define_row_ops();
  return bench::run(argc, argv, {false, Eigen::SimdInstructionSetsInUse});
}

// The ops that memory bounds, and the overhead of an op.

#include "harness/case.hpp"

namespace bench {
namespace {

using enum tk::DType;

constexpr std::int64_t mega = 1 << 20;
const Extents large{64 * mega};
const Extents smollm2{30, 576, 192, 1536, 49152};

void add(const std::string& op, const std::vector<Extents>& shapes, const Cost& cost) {
  add_cases("kernels", op, {f32, bf16}, shapes, cost);
}

/// A gradient of the case's type is read, and `f32_arrays` more are read or written.
Work update(const Case& c, std::int64_t count, int f32_arrays) {
  return {static_cast<double>(count * (tk::size_of(c.type) + 4 * f32_arrays))};
}

/// The same for all parameters of the model that the case's shape describes.
Cost update_model(int f32_arrays) {
  return [=](const Case& c) {
    const Extents sizes = parameter_sizes(c.shape);
    return update(c, std::reduce(sizes.begin(), sizes.end()), f32_arrays);
  };
}

void add_maps() {
  add_cases("ceiling", "stream", {f32}, {large}, streams(5));  // a + b + c + d
  add("sub", {large}, streams(3));
  for (const char* op : {"copy", "sub_row", "sub_column"}) add(op, {{16384, 4096}}, streams(2));
  add("silu", {large}, streams(2));
  add("silu_back", {large}, streams(3));
  add("fused_map", {large}, streams(5));  // a * b + silu(c) * d - 0.5 * a
  add("dropout", {large}, streams(2));
}

void add_reductions() {
  add("sum", {large, {mega}}, streams(1));
  add("sum_rows", {{16384, 4096}}, streams(1, 4));
  add("squared_error", {large}, streams(2));  // sum((a - b)^2)
  add("argmax", {{4096, 32000}, {1, 151936}, {mega, 10}}, streams(1, 4));
  add_cases("kernels", "count_equal", {i32}, {large}, streams(2));
}

void add_rows() {
  const std::vector<Extents> norms{{16384, 4096}, {65536, 576}, {mega, 64}};
  const std::vector<Extents> softmaxes{{65536, 1024}, {2048, 32000}};
  add("rms_norm", norms, streams(2));
  add("rms_norm_back", norms, streams(3));
  add("rms_norm_back_weight", norms, streams(3));
  add("layer_norm", norms, streams(2));  // with a weight and a bias, as is its backward op
  add("layer_norm_back", norms, streams(3));
  add("softmax", softmaxes, streams(2));
  add("softmax_back", softmaxes, streams(3));
  add("log_softmax", softmaxes, streams(2));
  add("cross_entropy", {{4096, 49152}}, streams(1, 4));
  add("cross_entropy_and_back", {{4096, 49152}}, streams(2, 4));
}

void add_indexing() {
  add("repeat", {{16384, 4096}}, streams(1));  // from one row, and back to it
  add("repeat_back", {{16384, 4096}}, streams(1));
  add("concat", {{16384, 4096}}, streams(2));  // of the left and the right half
  add("rope", {{1, 16384, 32, 128}}, streams(2));
  add("rope_back", {{1, 16384, 32, 128}}, streams(2));
  // The indices are a permutation of the table's rows, so that no row comes from a cache.
  add("get_rows", {{65536, 576}, {4 * mega, 16}}, streams(2, 4));
  // The table's gradient is f32.
  add("get_rows_back", {{65536, 576}}, [](const Case& c) { return update(c, c.count(), 1); });
  // Adds (tokens, width) into an embedding's gradient, which has the third extent's rows. As with
  // words, row r is 1 / r as common as the first. Reading the tokens' gradient is the least it
  // does.
  add("get_rows_back_add", {{128, 576, 49152}, {8192, 576, 49152}, {mega, 64, 49152}},
      [](const Case& c) { return update(c, c.shape[0] * c.shape[1], 0); });
}

void add_steps() {
  add("adamw", {large}, [](const Case& c) { return update(c, c.count(), 6); });
  add("adamw_model", {smollm2}, update_model(6));
  add("sgd_model", {smollm2}, update_model(2));
  add("gradient_norm_model", {smollm2}, update_model(0));
}

/// Each row op on 256 MiB, from the narrowest rows to the widest.
void add_widths() {
  for (const std::string op : {"rms_norm", "softmax", "layer_norm"}) {
    for (const std::string suffix : {"", "_back"}) {
      for (const tk::DType type : {f32, bf16}) {
        for (const std::int64_t width :
             {8, 13, 33, 64, 255, 576, 1025, 4096, 8191, 16384, 32001, 65536, 131071, 262144}) {
          const std::int64_t rows = 256 * mega / (width * tk::size_of(type));
          add_cases("widths", op + suffix, {type}, {{rows, width}},
                    streams(suffix.empty() ? 2 : 3));
        }
      }
    }
  }
}

/// The time of one `x = x * a` in a long chain. Eagerly, each allocates its result.
void add_overheads() {
  for (const std::string op : {"eager_chain", "replayed_chain"}) {
    add_cases("overhead", op, {f32}, {{64}}, streams(0));
  }
}

[[maybe_unused]] const bool kernels_added = [] {
  add_maps();
  add_reductions();
  add_rows();
  add_indexing();
  add_steps();
  add_widths();
  add_overheads();
  return true;
}();

}  // namespace
}  // namespace bench

// Runs every op on one back end, and prints one line of JSON for each: what went in and came out.

#include <cstdlib>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "support/backend.hpp"
#include "support/op_cases.hpp"

namespace {

using namespace tensorkit::test;
using tk::RopeMode;

// The cases below are forms of ops beyond those that the documented table needs.

constexpr TypeList<float> only_f32;

void add_row_forms(OpCases& cases) {
  const auto x = [](const auto& in) { return in.values("x", row_shape); };
  const auto dy = [](const auto& in) { return in.values("dy", row_shape); };
  const auto eps = [](const auto& in) { return in.option("eps", 1e-2); };
  const auto mask = [](const auto& in) { return in.values("mask", {5, 70}); };
  const auto dense = [](const auto& in) { return in.values("labels", row_shape, 0, 0.05); };
  cases.add("rms_norm", only_f32, [=](const auto& in) { in.give(tk::rms_norm(x(in), eps(in))); });
  cases.add("rms_norm_back", only_f32,
            [=](const auto& in) { in.give(tk::rms_norm_back(dy(in), x(in), eps(in))); });
  cases.add("layer_norm", only_f32,
            [=](const auto& in) { in.give(tk::layer_norm(x(in), eps(in))); });
  cases.add("layer_norm_back", only_f32,
            [=](const auto& in) { in.give(tk::layer_norm_back(dy(in), x(in), eps(in))); });
  cases.add("softmax, causal and masked", only_f32, [=](const auto& in) {
    in.give(tk::softmax(x(in), mask(in), {.scale = in.option("scale", 0.3), .causal = true}));
  });
  cases.add("softmax, ALiBi", only_f32, [=](const auto& in) {
    in.give(tk::softmax(x(in), mask(in), {in.option("scale", 0.3), in.option("max_bias", 8.0)}));
  });
  cases.add("cross_entropy", only_f32,
            [=](const auto& in) { in.give(tk::cross_entropy(x(in), dense(in))); });
  cases.add("cross_entropy_back", only_f32,
            [=](const auto& in) { in.give(tk::cross_entropy_back(x(in), dense(in))); });
  cases.add("get_rows, batched", only_f32, [=](const auto& in) {
    in.give(tk::get_rows(x(in), in.indices("indices", {2, 6, 9}, 5), 2));
  });
}

/// Positions are near, since ggml's angles are f32.
void add_rope_mode(OpCases& cases, const std::string& name, RopeMode mode) {
  const auto table = [mode](const auto& in) {
    const bool vision = mode == RopeMode::vision;
    const tk::RopeOptions options{
        .mode = mode,
        .dims = in.option("dims", vision ? 32 : 48),
        .freq_base = in.option("freq_base", 1000.0),
        .freq_scale = in.option("freq_scale", 0.25),
        .ext_factor = in.option("ext_factor", 0.75),
        .attn_factor = in.option("attn_factor", 1.5),
        .original_context = in.option("original_context", 512),
        .sections = {in.option("s0", vision ? 16 : 9), in.option("s1", vision ? 16 : 6),
                     in.option("s2", vision ? 0 : 5), in.option("s3", vision ? 0 : 2)}};
    const Shape positions = mode >= RopeMode::multi ? Shape{4, 6} : Shape{6};
    return tk::RopeTable(in.indices("positions", positions, 16), 64, options,
                         in.f32("factors", {32}, 1, 2));
  };
  const auto x = [](const auto& in) { return in.values("x", {2, 6, 5, 64}); };
  cases.add("rope, " + name, float_types,
            [=](const auto& in) { in.give(tk::rope(x(in), table(in))); });
  cases.add("rope_back, " + name, float_types,
            [=](const auto& in) { in.give(tk::rope_back(x(in), table(in))); });
}

void add_dense(OpCases& cases) {
  const auto a = [](const auto& in) { return in.values("a", {3, 33, 72}); };
  const auto b = [](const auto& in) { return in.values("b", {72, 40}); };
  cases.add("matmul", float_types,
            [=](const auto& in) { in.give(tk::matmul(a(in), b(in), in.values("bias", {40}))); });
  cases.add("matmul_add", float_types, [=](const auto& in) {
    const auto target = in.f32("target", {3, 33, 40});
    tk::matmul_add(target, a(in), b(in));
    in.give(target);
  });

  const auto queries = [](const auto& in, const char* name) {
    return in.values(name, {2, 33, 4, 64}, -1, 1);
  };
  const auto keys = [](const auto& in, const char* name) {
    return in.values(name, {2, 70, 2, 64}, -1, 1);
  };
  cases.add("attention", float_types, [=](const auto& in) {
    in.give(tk::attention(queries(in, "q"), keys(in, "k"), keys(in, "v"), {.causal = true}));
  });
  cases.add("attention_back", float_types, [=](const auto& in) {
    const auto gradients = tk::attention_back(queries(in, "dy"), queries(in, "q"), keys(in, "k"),
                                              keys(in, "v"), {.causal = true});
    in.give(gradients.dq, gradients.dk, gradients.dv);
  });
}

/// Windows that overlap and reach into the padding, over values that often tie.
void add_pool_forms(OpCases& cases) {
  const auto x = [](const auto& in) { return in.values("x", {2, 4, 6, 8}, -1 - 4e-7, -1); };
  const auto dy = [](const auto& in) { return in.values("dy", {2, 4, 3, 4}); };
  const auto window = [](const auto& in) {
    return tk::PoolOptions{in.option("kernel", 3), in.option("stride", 2), in.option("padding", 1)};
  };
  cases.add("max_pool2d_back", only_f32, [=](const auto& in) {
    in.give(tk::max_pool2d_back(dy(in), x(in), tk::max_pool2d(x(in), window(in)), window(in)));
  });
  cases.add("avg_pool2d", only_f32, [=](const auto& in) {
    in.give(tk::avg_pool2d(in.values("x", {2, 4, 6, 8}), window(in)));
  });
  cases.add("avg_pool2d_back", only_f32, [=](const auto& in) {
    in.give(tk::avg_pool2d_back(dy(in), {2, 4, 6, 8}, window(in)));
  });
}

nlohmann::json to_json(const Stored& stored) {
  const Shape& shape = stored.values.shape;
  return {{"type", to_string(stored.type)},
          {"shape", std::vector(shape.begin(), shape.end())},
          {"values", stored.values.values}};
}

}  // namespace

int main() try {
#if defined(TENSORKIT_TEST_CUDA) || defined(TENSORKIT_TEST_VULKAN)
  if (TestDevice::count() == 0) return EXIT_SUCCESS;
#endif
  OpCases cases = documented_ops();
  add_row_forms(cases);
  add_rope_mode(cases, "normal", RopeMode::normal);
  add_rope_mode(cases, "neox", RopeMode::neox);
  add_rope_mode(cases, "multi", RopeMode::multi);
  add_rope_mode(cases, "interleaved", RopeMode::interleaved);
  add_rope_mode(cases, "vision", RopeMode::vision);
  add_dense(cases);
  add_pool_forms(cases);

  for (const OpCase& op : cases.cases) {
    const Trial trial = op.run(op.type);
    nlohmann::json line{{"device", device().context().name()},
                        {"op", op.op},
                        {"type", to_string(op.type)},
                        {"options", trial.options},
                        {"inputs", nlohmann::json::object()}};
    for (const auto& [name, input] : trial.inputs) line["inputs"][name] = to_json(input);
    for (const Stored& output : trial.outputs) line["outputs"].push_back(to_json(output));
    std::cout << line << '\n';
  }
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}

#include "support/attention.hpp"

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "support/backend.hpp"

namespace attention_test {
using namespace tensorkit::test;
TENSORKIT_TEST_SUITE(Attention);

using tk::dtype_of;
using Sizes = AttentionSizes;
using Inputs = AttentionInputs;

/// Calls `fn` with a zero of each float type.
void for_each_type(const auto& fn) {
  fn(float{});
  fn(f16{});
  fn(bf16{});
}

void expect_in_all_types(const Sizes& sizes, const tk::AttentionOptions& options = {}) {
  for_each_type([&]<class T>(T) { expect_attention<T>({dtype_of<T>, sizes, options}); });
}

/// Random, with a third of it -inf.
Array holed_mask(DType type, const Shape& shape) {
  return each(uniform(type, shape, 5, -3, 3), [](double x) { return x < -1 ? -inf : x; });
}

TYPED_TEST(Attention, GivesZerosForAMaskedRow) {
  for_each_type([]<class T>(T) {
    const Shape shape{1, 2, 1, 16};
    const auto rows = [&](double first, double second) {
      return generate(shape, [=](std::int64_t i) { return i < 16 ? first : second; });
    };
    const auto zeros = upload<T>(Array(shape));
    const auto v = upload<T>(rows(1, 3));
    for (const double hidden : {-inf, -65504.0, -1e9, -3e38}) {
      const auto mask = upload<T>({{2, 2}, {0, 0, hidden, hidden}});
      expect_equal(tk::attention(zeros, zeros, v, mask), rows(2, 0));
      const auto [dq, dk, dv] =
          tk::attention_back(upload<T>(Array(shape, 1)), zeros, zeros, v, mask);
      expect_equal(dq, Array(shape));
      expect_equal(dk, Array(shape));
      expect_close(dv, Array(shape, 0.5));
    }
  });
}

TYPED_TEST(Attention, AddsALargeBias) {
  const Shape shape{1, 2, 1, 16};
  const auto zeros = upload(Array(shape));
  const auto v = upload(generate(shape, [](std::int64_t i) { return i < 16 ? 1.0 : 3.0; }));
  expect_close(tk::attention(zeros, zeros, v, upload(list({-1e4, -1e4}))), Array(shape, 2));
}

TYPED_TEST(Attention, TakesRaggedLengths) {
  for (const bool causal : {false, true}) {
    for (const int tokens : {2, 17, 64, 65, 200}) {
      expect_in_all_types({.queries = tokens, .keys = tokens, .width = 64}, {.causal = causal});
    }
  }
}

TYPED_TEST(Attention, AlignsTheLastQueryWithTheLastKey) {
  for (const bool causal : {false, true}) {
    for (const Sizes& sizes : {Sizes{2, 1, 131}, {1, 33, 270}, {1, 150, 7}, {1, 260, 129}}) {
      expect_in_all_types(sizes, {.causal = causal});
    }
  }
}

TYPED_TEST(Attention, PassesASingleKeysValueOn) {
  const Inputs in(DType::f32, {.queries = 3});
  expect_close(tk::attention(upload(in.q), upload(in.k), upload(in.v)), AttentionReference(in).y);
}

TYPED_TEST(Attention, TakesEveryWidth) {
  for (const int width : {1, 8, 20, 32, 40, 80, 96, 128, 136, 255, 256}) {
    expect_in_all_types({.queries = 70, .keys = 75, .heads = 2, .width = width}, {.causal = true});
  }
}

TYPED_TEST(Attention, SharesKeyHeadsAmongQueryHeads) {
  expect_in_all_types({2, 130, 130, 6, 2, 64}, {.causal = true});
  expect_in_all_types({3, 20, 37, 4, 1, 32});
  expect_in_all_types({2, 1, 150, 3, 3, 128});
}

TYPED_TEST(Attention, TakesAnyScale) {
  for (const double scale : {0.4, 0.0, -0.25}) {
    expect_in_all_types({.queries = 70, .keys = 140}, {.causal = true, .scale = scale});
  }
}

TYPED_TEST(Attention, BroadcastsTheMask) {
  const Sizes sizes{2, 35, 70, 4, 2, 16};
  for (const Shape& shape : {Shape{70}, {35, 70}, {2, 1, 1, 70}, {4, 35, 1}, {2, 4, 35, 70}}) {
    for_each_type([&]<class T>(T) {
      Inputs in(dtype_of<T>, sizes, {.causal = shape.rank() == 4});
      in.mask = holed_mask(dtype_of<T>, shape);
      expect_attention<T>(in);
      in.mask = holed_mask(DType::f32, shape);
      if (!std::same_as<T, float>) expect_attention<T, float>(in);
    });
  }
}

TYPED_TEST(Attention, SkipsLongRunsOfMaskedKeys) {
  for (const double hidden : {-inf, double{std::numeric_limits<float>::lowest()}}) {
    for_each_type([&]<class T>(T) {
      Inputs in(dtype_of<T>, {.queries = 5, .keys = 600, .width = 128});
      in.mask = generate({600}, [&](std::int64_t j) { return j < 300 || j > 310 ? hidden : 0; });
      expect_attention<T, float>(in);
    });
  }
}

TYPED_TEST(Attention, SurvivesScoresBeyondTheRangeOfExp) {
  for_each_type([]<class T>(T) {
    for (const double sign : {1, -1}) {
      // All scores are +-1024, so that each query averages the values that it sees.
      Inputs in(dtype_of<T>, {.queries = 70, .keys = 70}, {.causal = true});
      in.q = Array(in.q.shape, 16);
      in.k = Array(in.k.shape, 16 * sign);
      expect_close(tk::attention(upload<T>(in.q), upload<T>(in.k), upload<T>(in.v), in.options),
                   AttentionReference(in).y, attention_tolerance<T>());
    }
  });
}

TYPED_TEST(Attention, SpreadsNaNToItsOwnRowAlone) {
  for_each_type([]<class T>(T) {
    Inputs in(dtype_of<T>, {.queries = 3, .keys = 70});
    Array expected = AttentionReference(in).y;
    in.q.at({0, 1, 0, 5}) = not_a_number;
    for (int d = 0; d < 16; ++d) expected.at({0, 1, 0, d}) = not_a_number;
    expect_close(tk::attention(upload<T>(in.q), upload<T>(in.k), upload<T>(in.v)), expected,
                 attention_tolerance<T>());
  });
}

TYPED_TEST(Attention, TakesEveryKindOfView) {
  for (const ViewKind kind : view_kinds) {
    for_each_type([&]<class T>(T) {
      Inputs in(dtype_of<T>, {2, 19, 66, 4, 2, 24});
      in.mask = holed_mask(dtype_of<T>, {19, 66});
      expect_attention<T>(in, kind);
    });
  }
}

TYPED_TEST(Attention, ReadsSlicesAndTransposesInPlace) {
  const auto fused = upload<bf16>(uniform<bf16>({2, 40, 8, 32}, 1));
  const auto heads_first = upload<bf16>(uniform<bf16>({1, 2, 40, 32}, 2));
  const auto q = fused.slice(2, 0, 4);
  const auto k = fused.slice(2, 4, 6);
  const auto v = heads_first.transpose(1, 2).broadcast_to(k.shape());
  TestTensor<bf16> y;
  EXPECT_EQ(work_of([&] { y = tk::attention(q, k, v); }).launches,
            std::vector<std::string>{"attention"});
  expect_equal(y, download(tk::attention(q.clone(), k.clone(), v.clone())));
  expect_equal(tk::attention_back(q, q, k, v).dk,
               download(tk::attention_back(q.clone(), q.clone(), k.clone(), v.clone()).dk));
}

TYPED_TEST(Attention, TakesExpressions) {
  const auto x = upload(uniform({1, 5, 2, 16}, 1));
  expect_equal(tk::attention(x + x, x, x + x),
               download(tk::attention(eval(x + x), x, eval(x + x))));
}

TYPED_TEST(Attention, TakesEmptyTensors) {
  for (const Sizes& sizes : {Sizes{0, 3, 3}, {1, 0, 3}, {1, 3, 0}, {1, 3, 3, 0, 1}}) {
    expect_attention<float>({DType::f32, sizes});
  }
  expect_attention<float>({DType::f32, {1, 3, 4, 1, 1, 0}, {.scale = 1}});
}

TYPED_TEST(Attention, TakesMoreHeadsThanAGridAxisHolds) {
  expect_attention<float>({DType::f32, {70000, 1, 2, 1, 1, 8}});
}

TYPED_TEST(Attention, BackMatchesFiniteDifferences) {
  Inputs in(DType::f32, {1, 3, 4, 2, 1, 8}, {.causal = true});
  in.mask = uniform({3, 4}, 5);
  const auto mask = upload(*in.mask);
  const auto slope = [&](Array Inputs::* input) {
    const auto loss = [&](const Array& x) {
      Inputs at = in;
      at.*input = x;
      return dot(
          download(tk::attention(upload(at.q), upload(at.k), upload(at.v), mask, in.options)),
          in.dy);
    };
    return numeric_gradient(loss, in.*input);
  };
  const auto [dq, dk, dv] =
      tk::attention_back(upload(in.dy), upload(in.q), upload(in.k), upload(in.v), mask, in.options);
  expect_close(dq, slope(&Inputs::q), {.of_largest = 1e-3});
  expect_close(dk, slope(&Inputs::k), {.of_largest = 1e-3});
  expect_close(dv, slope(&Inputs::v), {.of_largest = 1e-3});
}

TYPED_TEST(Attention, GivesTheSameBitsEagerlyAndReplayed) {
  for_each_type([]<class T>(T) {
    const Inputs in(dtype_of<T>, {1, 200, 200, 3, 1, 64}, {.causal = true});
    const auto q = upload<T>(in.q);
    const auto k = upload<T>(in.k);
    const auto v = upload<T>(in.v);
    const auto dy = upload<T>(in.dy);
    const auto eager = tk::attention_back(dy, q, k, v, in.options);
    tk::AttentionGradients<T, TestDevice> replayed;
    auto graph =
        tk::record(device(), [&] { replayed = tk::attention_back(dy, q, k, v, in.options); });
    for (int run = 0; run < 2; ++run) {
      graph.run();
      expect_equal(replayed.dq, download(eager.dq));
      expect_equal(replayed.dk, download(eager.dk));
      expect_equal(replayed.dv, download(eager.dv));
    }
  });
}

#ifdef TENSORKIT_TEST_CPU
TYPED_TEST(Attention, GivesTheSameBitsWithAnyNumberOfThreads) {
  for_each_type([]<class T>(T) {
    const Inputs in(dtype_of<T>, {1, 200, 210, 4, 2, 64}, {.causal = true});
    const auto gradients = [&](int threads) {
      const auto put = [&](const Array& values) { return upload<T>(values).to(tk::Cpu{threads}); };
      return tk::attention_back(put(in.dy), put(in.q), put(in.k), put(in.v), in.options);
    };
    const auto alone = gradients(1);
    const auto shared = gradients(5);
    expect_equal(shared.dq, download(alone.dq));
    expect_equal(shared.dk, download(alone.dk));
    expect_equal(shared.dv, download(alone.dv));
  });
}
#endif

TYPED_TEST(Attention, NeedsMemoryInProportionToLength) {
  const auto bytes = [](int tokens) {
    const auto x = upload<bf16>(uniform<bf16>({1, tokens, 1, 16}, 1));
    return work_of([&] { tk::attention_back(x, x, x, x, {.causal = true}); }).bytes;
  };
  EXPECT_LE(bytes(1024), 8 * bytes(128));
}

TYPED_TEST(Attention, NamesWhatIsWrong) {
  const auto zeros = [](const Shape& shape) { return upload(Array(shape)); };
  const auto q = zeros({1, 2, 4, 8});
  const auto refuses = [&](std::string_view why, const Shape& k, const Shape& v) {
    expect_error({"attention", "[1, 2, 4, 8]", why}, [&] { tk::attention(q, zeros(k), zeros(v)); });
  };
  refuses("[batch, tokens, heads, width]", {2, 4, 8}, {2, 4, 8});
  refuses("one shape", {1, 2, 4, 8}, {1, 3, 4, 8});
  refuses("batch and width", {2, 2, 4, 8}, {2, 2, 4, 8});
  refuses("batch and width", {1, 2, 4, 16}, {1, 2, 4, 16});
  refuses("multiple", {1, 2, 3, 8}, {1, 2, 3, 8});
  refuses("multiple", {1, 2, 0, 8}, {1, 2, 0, 8});
  const auto wide = zeros({1, 1, 1, 257});
  expect_error("256", [&] { tk::attention(wide, wide, wide); });
  expect_error({"[3, 2]", "[1, 4, 2, 2]"}, [&] { tk::attention(q, q, q, zeros({3, 2})); });
  expect_error("scale", [&] { tk::attention(q, q, q, {.scale = not_a_number}); });
  expect_error({"attention_back", "dy"}, [&] { tk::attention_back(wide, q, q, q); });
  expect_error("log_sum_exp", [&] { tk::attention_back(q, q, q, q, {q, q}); });
}

}  // namespace attention_test

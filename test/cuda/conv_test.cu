// Every convolution kernel, with its sum whole and in pieces, and how a launch chooses among them.

#include "support/conv.hpp"

#include <cstdint>
#include <functional>

#include "cuda/conv_plans.hpp"
#include "support/backend.hpp"

namespace cuda_conv_test {

using namespace tensorkit::test;
namespace convolution = tk::cuda::convolution;
using tk::cuda::Target;
using tk::detail::Access;

TENSORKIT_TEST_SUITE(CudaConv);

template <tk::FloatElement T>
void expect_every_plan(const ConvCase& c) {
  const ConvReference r(c, tk::dtype_of<T>);
  const tk::detail::ConvShape<> shape("conv2d", c.x, c.w, c.options);
  const auto x = upload_channels_last<T>(r.x);
  const auto w = upload_channels_last<T>(r.w);
  const auto dy = upload_channels_last<T>(r.dy);
  const auto bias = upload<T>(r.bias);
  for (int size = 0; size < convolution::Forward<T>::sizes; ++size) {
    for (const std::int64_t pieces : {1, 2, 7}) {
      TENSORKIT_TRACE(tk::dtype_of<T>, c.x, " with ", c.w, ", size ", size, ", pieces ", pieces);
      const auto y = upload_channels_last<T>(Array(r.y.shape), ViewKind::fresh, guard_byte);
      const auto dw = upload_channels_last(Array(c.w, not_a_number), ViewKind::fresh, guard_byte);
      const GuardedAllocations guards;
      ForcedPlan<convolution::Forward<T>>::multiply(
          in_groups("conv2d", shape, x.view(), w.view(), y.view(), bias.view()), size, pieces);
      for (const Access access : {Access::write, Access::update}) {
        ForcedPlan<convolution::WeightGradient<T>>::multiply(
            in_groups("conv2d", shape, x.view(), dw.view(), dy.view(), {}, access), size, pieces);
      }
      expect_close(y, r.biased);
      expect_close(dw, each(r.dw, r.dw, std::plus()));
      expect_guards_intact(y);
      expect_guards_intact(dw);
    }
  }
}

TYPED_TEST(CudaConv, EveryPlanMatchesTheReference) {
  for (const ConvCase& c :
       {ConvCase{{1, 8, 2, 2}, {8, 8, 2, 2}},
        ConvCase{{2, 56, 15, 13}, {264, 56, 3, 3}, {.padding = 1}},
        ConvCase{{3, 48, 17, 12},
                 {144, 24, 3, 2},
                 {.stride = {2, 1}, .padding = {1, 3}, .dilation = {1, 2}, .groups = 2}}}) {
    expect_every_plan<f16>(c);
    expect_every_plan<bf16>(c);
    expect_every_plan<float>(c);
  }
}

TEST(CudaConvPlan, CoversTheSumAndCutsItOnlyToFillTheDevice) {
  using Policy = convolution::Forward<f16>;
  constexpr std::int64_t multiprocessors = 132;
  for (const Target target : {Target::sm_75, Target::sm_80, Target::sm_90a}) {
    for (std::int64_t pixels = 1; pixels < 1 << 20; pixels *= 3) {
      const convolution::Product product{1, pixels, 320, 181, 181};
      const auto plan = convolution::quickest_plan<Policy>(product, target, multiprocessors);
      EXPECT_GE(plan.pieces * plan.piece_steps, product.steps);
      EXPECT_LT((plan.pieces - 1) * plan.piece_steps, product.steps);
      const std::int64_t blocks = product.tiles(Policy::tiling(target, plan.size)) * plan.pieces;
      EXPECT_GE(blocks, multiprocessors / 2) << pixels;
      EXPECT_TRUE(plan.pieces == 1 || blocks <= 3 * multiprocessors) << pixels;
    }
  }
}

TEST(CudaConvPlan, KeepsToTheLongestPieceAllowed) {
  const convolution::Product product{1, 4096, 36864, 1000, 256};
  EXPECT_LE(convolution::quickest_plan<convolution::WeightGradient<f16>>(product, Target::sm_80, 80)
                .piece_steps,
            256);
}

}  // namespace cuda_conv_test

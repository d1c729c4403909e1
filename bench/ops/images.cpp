#include "harness/runner.hpp"

namespace bench {
namespace {

constexpr tk::PoolOptions overlapping{.kernel = 3, .stride = 2, .padding = 1};

/// These ops have many kernels, so their 16-bit forms are built only when f16 is asked for.
template <class Make>
void define_in_chosen_types(const std::string& op, Make make) {
#ifdef TENSORKIT_BENCH_F16
  define(op, make);
#else
  define_for<float>(op, make);
#endif
}

/// Defines `op` in both memory orders. `make(in, image)` may call `image(divisor)` for an operand
/// whose sides are the case's over that divisor.
template <class Make>
void define_image_op(const std::string& op, Make make) {
  for (const bool last : {false, true}) {
    define_in_chosen_types(last ? op + "_channels_last" : op, [=](const auto& in) {
      return make(in, [&](int divisor) {
        const Extents& shape = in.shape;
        const std::int64_t height = shape[2] / divisor;
        const std::int64_t width = shape[3] / divisor;
        return last ? in.normal({shape[0], height, width, shape[1]}).transpose(2, 3).transpose(1, 2)
                    : in.normal({shape[0], shape[1], height, width});
      });
    });
  }
}

[[maybe_unused]] const bool images_defined = [] {
  define_image_op("group_norm", [](const auto& in, auto image) {
    return [x = image(1), weight = in.normal({in.shape[1]}), bias = in.normal({in.shape[1]})] {
      return tk::group_norm(x, 32, weight, bias, norm_eps);
    };
  });
  define_image_op("group_norm_back", [](const auto& in, auto image) {
    return [dy = image(1), x = image(1), weight = in.normal({in.shape[1]})] {
      return tk::group_norm_back(dy, x, 32, weight, norm_eps);
    };
  });
  define_image_op("max_pool2d", [](const auto& /*in*/, auto image) {
    return [x = image(1)] { return tk::max_pool2d(x, overlapping); };
  });
  define_image_op("max_pool2d_and_back", [](const auto& /*in*/, auto image) {
    return [dy = image(2), x = image(1)] {
      const tk::Tensor y = tk::max_pool2d(x, overlapping);
      return std::pair(y, tk::max_pool2d_back(dy, x, y, overlapping));
    };
  });
  define_image_op("avg_pool2d", [](const auto& /*in*/, auto image) {
    return [x = image(1)] { return tk::avg_pool2d(x, {.kernel = 2}); };
  });
  define_image_op("avg_pool2d_back", [](const auto& in, auto image) {
    return
        [dy = image(2), shape = in.shape] { return tk::avg_pool2d_back(dy, shape, {.kernel = 2}); };
  });
  define_image_op("upsample_nearest", [](const auto& /*in*/, auto image) {
    return [x = image(2)] { return tk::upsample_nearest(x, 2); };
  });
  define_image_op("upsample_nearest_back", [](const auto& /*in*/, auto image) {
    return [dy = image(1)] { return tk::upsample_nearest_back(dy, 2); };
  });
  return true;
}();

}  // namespace
}  // namespace bench

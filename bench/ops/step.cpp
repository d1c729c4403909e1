#include "harness/runner.hpp"

namespace bench {
namespace {

template <tk::FloatElement T>
std::vector<Tensor<T>> normal_list(const Extents& sizes) {
  std::vector<Tensor<T>> list;
  for (const std::int64_t size : sizes) list.push_back(normal<T>({size}));
  return list;
}

template <tk::FloatElement T>
Call adamw(const Extents& sizes) {
  const std::vector variances = normal_list<float>(sizes);
  for (const Tensor<float>& v : variances) v.assign(tk::abs(v));
  return [w = normal_list<float>(sizes), g = normal_list<T>(sizes), m = normal_list<float>(sizes),
          v = variances] {
    tk::adamw_step(w, g, m, v, {}, 10);
    return std::any{};
  };
}

[[maybe_unused]] const bool step_defined = [] {
  define("adamw", []<class T>(const Inputs<T>& in) { return adamw<T>({in.count()}); });
  define("adamw_model",
         []<class T>(const Inputs<T>& in) { return adamw<T>(parameter_sizes(in.shape)); });
  define("sgd_model", []<class T>(const Inputs<T>& in) {
    const Extents sizes = parameter_sizes(in.shape);
    return [w = normal_list<float>(sizes), g = normal_list<T>(sizes)] {
      tk::sgd_step(w, g, {});
      return std::any{};
    };
  });
  define("gradient_norm_model", []<class T>(const Inputs<T>& in) {
    return [g = normal_list<T>(parameter_sizes(in.shape))] { return tk::global_norm(g); };
  });
  return true;
}();

}  // namespace
}  // namespace bench

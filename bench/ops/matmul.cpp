#include "harness/runner.hpp"

namespace bench {
namespace {

template <tk::FloatElement T>
struct Layer {
  explicit Layer(const Inputs<T>& inputs) : in(inputs) {}

  Tensor<T> x() const { return in.normal({in.shape[0], in.shape[1]}); }
  Tensor<T> dy() const { return in.normal({in.shape[0], in.shape[2]}); }
  template <tk::FloatElement Stored = T>
  Tensor<Stored> weight() const {
    return normal<Stored>({in.shape[2], in.shape[1]});
  }

  const Inputs<T>& in;
};

template <class Make>
void define_product(const std::string& op, Make make) {
  define_for<float, tk::f16, tk::bf16>(op, [make](const auto& in) { return make(Layer(in)); });
}

[[maybe_unused]] const bool defined = [] {
  define_product("matmul", [](const auto& layer) {
    return [x = layer.x(), w = layer.weight()] { return tk::matmul(x, w.transpose(0, 1)); };
  });
  define_product("matmul_input_gradient", [](const auto& layer) {
    return [dy = layer.dy(), w = layer.weight()] { return tk::matmul(dy, w); };
  });
  define_product("matmul_weight_gradient", [](const auto& layer) {
    return [dy = layer.dy(), x = layer.x(), dw = layer.template weight<float>()] {
      tk::matmul_add(dw, dy.transpose(0, 1), x);
      return dw;
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench

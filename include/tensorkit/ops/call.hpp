#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/expr/node.hpp"

namespace tensorkit::detail {

/// A launch of a Program in the making: the run-time values of an expression's leaves, and then
/// the outputs. It borrows the tensors that it is given.
class Call {
 public:
  Call(std::string_view op, std::span<Operand> operands, std::span<std::uint32_t> scalars)
      : op_(op), operands_(operands), scalars_(scalars) {}

  template <Element T, Device D>
  void bind(const Tensor<T, D>& tensor) {
    add(tensor.view(), Access::read);
  }

  template <Element T, Device D>
  void bind(const PerRow<T, D>& leaf) {
    bind(leaf.tensor);
  }

  template <Element T, Device D>
  void bind(const Spilled<T, D>& leaf) {
    bind(leaf.tensor);
  }

  template <Element T, Device D>
  void bind(const Index<T, D>& leaf) {
    add_index(leaf.layout, dtype_of<T>);
  }

  /// A Var is only ever bound below a comparison or a cast to integers.
  template <FloatElement T, Device D>
  void bind(const Var<T, D>& var) {
    bind(var.value());
  }

  template <Element T>
  void bind(const Scalar<T>& leaf) {
    using Words = std::array<std::uint32_t, sizeof(T) == 8 ? 2 : 1>;
    for (const std::uint32_t word : std::bit_cast<Words>(leaf.value)) scalars_[words_++] = word;
  }

  template <class Op, Element T, Device D, class... Args>
  void bind(const Node<Op, T, D, Args...>& node) {
    node.visit([this](const Args&... arg) { (this->bind(arg), ...); });
  }

  void add_index(const Layout& layout, DType type) {
    operands_[bound_++] = {nullptr, layout, type};
  }

  TENSORKIT_OUTLINE void add(const View& view, Access access) {
    Context& context = view.context();
    if (context_ == nullptr) context_ = &context;
    require_same_device(op_, *context_, context);
    Operand& operand = operands_[bound_++];  // By member: a temporary would stall the copy.
    operand.buffer = view.buffer.get();
    operand.layout = view.layout;
    operand.type = view.type;
    operand.access = access;
  }

  std::string_view op() const { return op_; }
  /// The device of the tensors bound so far, of which there is at least one.
  Context& context() const { return *context_; }
  std::span<Operand> operands() const { return operands_.first(bound_); }
  std::span<const std::uint32_t> scalars() const { return scalars_; }

  /// Allocates an output and adds it.
  TENSORKIT_OUTLINE View add_output(DType type, const Shape& shape) {
    View output = new_view(op_, context(), type, shape);
    add(output, Access::write);
    return output;
  }

  TENSORKIT_OUTLINE void submit(const Kernel& kernel,
                                std::span<const std::byte> parameters = {}) const {
    detail::submit({op_, &kernel, context_, operands(), scalars_, parameters});
  }

 private:
  std::string_view op_;
  std::span<Operand> operands_;
  std::span<std::uint32_t> scalars_;
  Context* context_ = nullptr;
  std::size_t bound_ = 0;
  std::size_t words_ = 0;
};

template <std::size_t Ports, std::size_t Words>
struct CallStorage {
  std::array<Operand, Ports> operand_storage;
  std::array<std::uint32_t, Words> scalar_storage{};
};

/// A Call of `F` with room for its operands, its inputs bound.
template <Formula F>
class CallOf : private CallStorage<F::program.port_count, F::program.scalar_words>, public Call {
 public:
  template <class... Inputs>
  explicit CallOf(std::string_view op, const Inputs&... inputs)
      : Call(op, this->operand_storage, this->scalar_storage) {
    static_assert(!(tracks_gradient<Inputs> || ...),
                  "tensorkit: this would cut a Var's gradient; keep the result in a Var, or, if "
                  "the op has no gradient for this argument, pass detach(e)");
    (bind(inputs), ...);
  }
  CallOf(const CallOf&) = delete;
  CallOf& operator=(const CallOf&) = delete;
  ~CallOf() = default;
};

}  // namespace tensorkit::detail

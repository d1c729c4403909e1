#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/matmul_tiling.hpp"

// The dispatches of a product, be it a matmul or a convolution. shaders/matmul.glsl is the other
// side.

namespace tensorkit::vulkan::product {

/// Elements that the cooperative shaders load at once.
inline constexpr std::int64_t wide_pack = 8;

/// The shaders that have one way of reaching the operands.
struct Family {
  const Shader& plain;
  const Shader& cooperative_f16;
  const Shader& cooperative_bf16;
  const Shader& join;

  const Shader& shader_for(const Tiling& tiling) const {
    if (!tiling.is_cooperative()) return plain;
    return tiling.matrix.type == DType::f16 ? cooperative_f16 : cooperative_bf16;
  }
};

/// A batch of matrices as a shader receives it. With no address it is absent.
struct Matrices {
  Matrices() = default;
  Matrices(const detail::Operand& operand, const detail::MatrixStorage& how)
      : address(operand.address()), storage(how), type(operand.type) {}

  std::uint64_t address = 0;
  detail::MatrixStorage storage{.leading = 0};
  DType type = DType::f32;
};

struct Factor {
  Matrices matrices;
  std::int64_t pack;  ///< It is made of aligned packs of this many elements.
};

/// Where sums go, and what is added to them on the way.
struct Destination {
  Matrices result;
  Matrices addend{};
  bool packed = true;
  bool scattered = false;  ///< The result's rows lie where the family's arguments say.
};

struct Product {
  const Family& family;
  Extents extents;
  Factor a;
  Factor b;
  Destination to;
  Words<pushed_arguments> family_arguments{};
};

/// The scratch holds each piece's sums as f32 [pieces, batches, m, n], in rows of whole packs.
inline detail::MatrixStorage piece_storage(const Extents& extents) {
  const std::int64_t leading = detail::round_up(extents.n, gpu::pack_size);
  return {.leading = leading, .batch_stride = extents.m * leading};
}

inline std::size_t scratch_bytes(const Extents& extents, const Plan& plan) {
  const std::int64_t pieces = plan.pieces(extents);
  const std::int64_t count = pieces * extents.batches * piece_storage(extents).batch_stride;
  return pieces == 1 ? 0 : static_cast<std::size_t>(count) * sizeof(float);
}

/// The constants and arguments that all of the shaders begin with.
struct Setup {
  Setup(const Product& product, std::uint32_t group, const Matrices& a, const Matrices& b,
        const Destination& to) {
    constants.add(group, to.result.type, to.addend.address != 0, to.addend.type, to.packed,
                  to.scattered);
    arguments.add(product.family_arguments);
    for (const Matrices* matrices : {&a, &b, &to.result, &to.addend}) {
      arguments.add_address(matrices->address)
          .add(matrices->storage.leading, matrices->storage.batch_stride);
    }
    arguments.add(product.extents.m, product.extents.n, product.extents.k);
  }

  Words<max_constants> constants;
  Words<2 * pushed_arguments> arguments;
};

inline void multiply(Context& context, const detail::Launch& launch, const Product& product,
                     const Plan& plan, const Destination& to) {
  constexpr std::uint64_t max_band = 8;
  const Tiling& tiling = plan.tiling;
  const auto& [batches, m, n, k] = product.extents;
  const Matrices& a = product.a.matrices;
  const Matrices& b = product.b.matrices;
  const std::int64_t pack = tiling.is_cooperative() ? wide_pack : gpu::pack_size;
  const std::int64_t down = ceil_div(m, tiling.m);
  const int band_bits = std::countr_zero(static_cast<std::uint64_t>(down) | max_band);
  Setup setup(product, tiling.group, a, b, to);
  setup.constants.add(a.type, tiling.m, tiling.n, tiling.k, tiling.part_m, tiling.part_n)
      .add(!a.storage.by_columns, product.a.pack >= pack)
      .add(b.storage.by_columns, product.b.pack >= pack)
      .add(k % tiling.k == 0, m % tiling.m == 0 && n % tiling.n == 0)
      .add(context.features().subgroup_size, tiling.matrix.m, tiling.matrix.n, tiling.matrix.k);
  setup.arguments.add(plan.piece_terms, band_bits, gpu::Divider(ceil_div(n, tiling.n)),
                      gpu::Divider(down >> band_bits), gpu::Divider(batches));
  context.dispatch(launch, {.shader = product.family.shader_for(tiling),
                            .constants = setup.constants,
                            .arguments = setup.arguments,
                            .groups = tiling.tiles(product.extents) * plan.pieces(product.extents),
                            .flops = 2 * batches * m * n * k,
                            .full_subgroups = tiling.is_cooperative()});
}

inline void join(Context& context, const detail::Launch& launch, const Product& product,
                 const Plan& plan, const Matrices& pieces) {
  constexpr std::uint32_t group = 128;
  const Extents& extents = product.extents;
  const std::int64_t packs = gpu::packs_of(extents.n);
  Setup setup(product, group, pieces, {}, product.to);
  setup.arguments.add(plan.pieces(extents), 0, gpu::Divider(packs), gpu::Divider(extents.m),
                      extents.batches);
  context.dispatch(launch, {.shader = product.family.join,
                            .constants = setup.constants,
                            .arguments = setup.arguments,
                            .groups = ceil_div(extents.batches * extents.m * packs, group)});
}

/// A software driver silently ends a shader's loops once they have made 65,535 rounds in all.
inline void require_short_loop(const Context& context, const detail::Launch& launch,
                               const Plan& plan) {
  constexpr std::int64_t most_steps = 65000;
  if (context.is_software() && plan.piece_terms > most_steps * plan.tiling.k) {
    detail::fail(launch.name, ": ", context.name(), " cuts long loops short, so the limit is ",
                 most_steps * plan.tiling.k,
                 " terms in one piece of a sum; a result this large needs ", plan.piece_terms);
  }
}

/// If the plan has several pieces, the launch's last operand is the scratch.
inline void run(Context& context, const detail::Launch& launch, const Product& product,
                const Plan& plan) {
  require_short_loop(context, launch, plan);
  if (plan.pieces(product.extents) == 1) {
    return multiply(context, launch, product, plan, product.to);
  }
  Matrices pieces(launch.operands.back(), piece_storage(product.extents));
  pieces.type = DType::f32;
  const Context::Lock held = context.lock();
  multiply(context, launch, product, plan, {pieces});
  join(context, launch, product, plan, pieces);
}

/// Cooperative matrices if the device has them for `type`.
inline std::vector<Tiling> tilings_for(const Context& context, DType type) {
  std::vector<Tiling> tilings =
      cooperative_tilings(context.features(), type, context.is_software());
  return tilings.empty() ? plain_tilings(context.features(), context.is_software()) : tilings;
}

inline Plan plan_for(const Context& context, DType type, const Extents& extents) {
  return choose_plan(tilings_for(context, type), context.limits(), extents);
}

/// The scratch that `run` needs where it is given no plan.
inline std::size_t scratch_bytes(const Context& context, DType type, const Extents& extents) {
  return scratch_bytes(extents, plan_for(context, type, extents));
}

inline void run(Context& context, const detail::Launch& launch, const Product& product) {
  run(context, launch, product, plan_for(context, product.a.matrices.type, product.extents));
}

}  // namespace tensorkit::vulkan::product

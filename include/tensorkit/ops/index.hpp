#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/kernels/index.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit {
namespace detail {

template <Device D, Expression I>
constexpr void require_indices() {
  require_device<D, I>();
  static_assert(std::same_as<ValueOf<I>, std::int32_t>,
                "tensorkit: row indices are int32; convert them with cast<std::int32_t>(e)");
}

/// The shape of the rows that `indices` pick from `table`.
inline Shape picked_shape(std::string_view op, const Shape& table, const Shape& indices,
                          int batch_rank) {
  if (batch_rank < 0) fail(op, ": the number of batch axes is ", batch_rank, ", below 0");
  if (batch_rank >= table.rank()) fail(op, ": a table of shape ", table, " has no axis of rows");
  if (batch_rank > indices.rank() || table.axes(0, batch_rank) != indices.axes(0, batch_rank)) {
    fail(op, ": the table ", table, " and the indices ", indices, " differ in their ", batch_rank,
         " batch axes");
  }
  const Shape row = table.axes(batch_rank + 1, table.rank());
  if (indices.rank() + row.rank() > max_rank) {
    fail(op, ": indices ", indices, " and rows ", row, " are above the limit of ", max_rank,
         " axes");
  }
  Shape shape = indices;
  for (const std::int64_t extent : row) shape.push_back(extent);
  checked_count(op, shape);
  return shape;
}

/// The shape of the table that `dy` is a gradient for.
inline Shape table_shape(std::string_view op, const Shape& dy, const Shape& indices,
                         std::int64_t rows) {
  if (indices.rank() > dy.rank() || dy.axes(0, indices.rank()) != indices) {
    fail(op, ": the gradient's shape ", dy, " does not start with the indices' shape ", indices);
  }
  if (indices.count() > max_hits) {
    fail(op, ": ", indices.count(), " indices are above the limit of 2^30");
  }
  Shape shape{rows};
  for (const std::int64_t extent : dy.axes(indices.rank(), dy.rank())) shape.push_back(extent);
  checked_count(op, shape);
  return shape;
}

/// The length of sorted runs after the next pass. A GPU thread searches every run that is merged
/// with its own, so few hits take few, wide passes and many take narrow ones.
inline std::int64_t merged_run(const Context& context, std::int64_t run, std::int64_t count) {
  const bool few = count <= std::int64_t{1} << 14;
  const std::int64_t ways = context.is_host() ? max_hits : few ? 256 : run == 1 ? 32 : 8;
  std::int64_t merged = 2 * run;
  while (merged < count && merged < run * ways) merged *= 2;
  return merged;
}

TENSORKIT_OUTLINE inline View sorted_hits(std::string_view op, const Kernel& sort, View from) {
  Context& context = from.context();
  const std::int64_t count = from.shape()[0];
  SortParameters pass;
  do {
    pass = {pass.merged_run, merged_run(context, pass.merged_run, count)};
    View to = new_view(op, context, DType::u32, {count, 2});
    const std::array operands{from.operand(), to.operand(Access::write)};
    submit({op, &sort, &context, operands, {}, bytes_of(pass)});
    from = std::move(to);
  } while (pass.merged_run < count);
  return from;
}

/// Its views are as `ScatterKernel` takes them.
TENSORKIT_OUTLINE inline void submit_scatter(std::string_view op, const Kernel& scatter,
                                             const View& dy, const View& hits, const View& target,
                                             bool onto_zeros) {
  Context& context = target.context();
  const HitLevels levels(dy.shape()[0]);
  View sums;
  if (levels.top > 0) {
    sums = new_view(op, context, DType::f32, {levels.start(levels.top + 1), dy.shape()[1]});
  }
  const auto stored = [&](int first, int last, Access access) {
    return sums.with(sliced(sums.layout, 0, levels.start(first), levels.start(last)))
        .operand(access);
  };
  for (int level = 1; level <= levels.top + 1; ++level) {
    const bool last = level > levels.top;
    const ScatterParameters parameters{last ? 0 : level, onto_zeros};
    const std::array<Operand, 4> operands{
        dy.operand(), hits.operand(),
        last ? target.operand(Access::update) : stored(level, level + 1, Access::write),
        level > 1 ? stored(1, level, Access::read) : Operand{}};
    submit({op,
            &scatter,
            &context,
            std::span(operands).first(level > 1 ? 4 : 3),
            {},
            bytes_of(parameters)});
  }
}

/// The shapes have been checked.
template <Device D, Expression Dy, Expression I>
void add_rows(std::string_view op, const Tensor<float, D>& target, const Dy& dy, const I& indices,
              bool onto_zeros) {
  require_real<ValueOf<Dy>>();
  require_device<D, Dy>();
  require_indices<D, I>();
  const std::int64_t count = indices.shape().count();
  const Shape flat{target.shape()[0], target.shape().axes(1, target.rank()).count()};
  if (count == 0 || flat[1] == 0) return;
  const TensorOf<Dy> rows = in_rows(apart_from(dy, target).reshape({count, flat[1]}));
  const TensorOf<I> list = eval(indices).contiguous().reshape({count});
  require_same_device(op, target.view().context(), rows.view().context());
  require_same_device(op, target.view().context(), list.view().context());
  const Tensor<float, D> sums = target.reshape(flat);
  submit_scatter(op, kernel_of<D, ScatterKernel<ValueOf<Dy>>>, rows.view(),
                 sorted_hits(op, kernel_of<D, SortHitsKernel>, list.view()), sums.view(),
                 onto_zeros);
  const bool copied = sums.view().buffer.get() != target.view().buffer.get();
  if (copied) target.assign(sums.reshape(target.shape()));
}

}  // namespace detail

/// The rows of `table`, (V, ...), that `indices` name: the indices' shape, then a row's. With
/// `batch_rank` leading axes that both share, each table of the batch has indices of its own.
template <Expression Table, Expression I>
TensorOf<Table> get_rows(const Table& table, const I& indices, int batch_rank = 0) {
  constexpr std::string_view op = "get_rows";
  using D = DeviceOf<Table>;
  detail::require_indices<D, I>();
  const Shape& shape = table.shape();
  const Shape picked = detail::picked_shape(op, shape, indices.shape(), batch_rank);
  const std::int64_t batches = shape.axes(0, batch_rank).count();
  const std::int64_t count = indices.shape().axes(batch_rank, indices.shape().rank()).count();
  const std::int64_t width = shape.axes(batch_rank + 1, shape.rank()).count();

  TensorOf<Table> rows = eval(table).reshape({batches, shape[batch_rank], width});
  if (4 * count >= shape[batch_rank]) rows = detail::in_rows(rows);
  detail::Context& context = rows.view().context();
  TensorOf<Table> result(detail::new_view(op, context, rows.view().type, picked));
  const TensorOf<I> list = eval(indices).contiguous().reshape({batches, count});
  detail::require_same_device(op, context, list.view().context());
  const std::array operands{
      rows.view().operand(), list.view().operand(),
      result.reshape({batches, count, width}).view().operand(detail::Access::write)};
  if (result.size() != 0) {
    detail::submit({op, &detail::kernel_of<D, detail::GatherKernel>, &context, operands});
  }
  return result;
}

/// The f32 gradient of `get_rows` for a table of `rows` rows. Each is the sum, in a fixed order,
/// of the rows of `dy` whose index names it.
template <Expression Dy, Expression I>
Tensor<float, DeviceOf<Dy>> get_rows_back(const Dy& dy, const I& indices, std::integral auto rows) {
  constexpr std::string_view op = "get_rows_back";
  const Shape shape =
      detail::table_shape(op, dy.shape(), indices.shape(), static_cast<std::int64_t>(rows));
  const TensorOf<Dy> gradient = dy;
  Tensor<float, DeviceOf<Dy>> result = zeros(gradient.device(), shape);
  detail::add_rows(op, result, gradient, indices, true);
  return result;
}

/// Adds that gradient to `target` in place, and leaves the rows that are not named alone. With a
/// bad index it changes nothing.
template <Element T, Device D, Expression Dy, Expression I>
void get_rows_back_add(const Tensor<T, D>& target, const Dy& dy, const I& indices) {
  constexpr std::string_view op = "get_rows_back_add";
  static_assert(std::same_as<T, float>, "tensorkit: get_rows_back_add adds into a float tensor");
  if (target.rank() == 0) detail::fail(op, ": a target of shape [] has no axis of rows");
  const Shape shape = detail::table_shape(op, dy.shape(), indices.shape(), target.shape()[0]);
  if (shape != target.shape()) {
    detail::fail(op, ": the gradient ", dy.shape(), " and the indices ", indices.shape(), " give ",
                 shape, ", but the target has shape ", target.shape());
  }
  detail::require_writable(op, target.view().layout);
  detail::add_rows(op, target, dy, indices, false);
}

}  // namespace tensorkit

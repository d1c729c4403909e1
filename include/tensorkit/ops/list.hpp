#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/kernels/list.hpp"
#include "tensorkit/ops/call.hpp"
#include "tensorkit/ops/map.hpp"

// Launching one Program over whole lists of tensors.

namespace tensorkit {

template <class T>
inline constexpr bool is_tensor = false;

template <Element T, Device D>
inline constexpr bool is_tensor<Tensor<T, D>> = true;

/// Tensors of one type side by side: a vector, an array or a span of them.
template <class List>
concept TensorList = requires(const List& list) {
  requires is_tensor<std::remove_cvref_t<decltype(*std::data(list))>>;
  std::size(list);
};

template <TensorList List>
using EntryOf = std::remove_cvref_t<decltype(*std::data(std::declval<const List&>()))>;

namespace detail {

/// Gathers the entries of a list launch.
TENSORKIT_ON_DEMAND
class ListCall {
 public:
  ListCall(std::string_view op, const Kernel& kernel) : op_(op), kernel_(&kernel) {}

  /// Adds an entry whose views are contiguous and have one shape. Those that the Program
  /// overwrites come first.
  void add(std::initializer_list<const View*> entry) {
    const Program& program = *kernel_->program;
    const std::size_t updated =
        program.port_count - program.input_count - (program.has(PortKind::total) ? 1 : 0);
    const std::int64_t length = (*entry.begin())->shape().count();
    for (std::size_t port = 0; const View* view : entry) {
      if (context_ == nullptr) context_ = &view->context();
      require_same_device(op_, *context_, view->context());
      if (length == 0) continue;
      operands_.push_back({view->buffer.get(), Layout::contiguous({length}, view->layout.offset),
                           view->type, port++ < updated ? Access::update : Access::read});
    }
    chunks_ += ceil_div(length, list_chunk);
  }

  std::int64_t chunks() const { return chunks_; }

  /// `shared` holds the row inputs and the scalars; `totals` has one f32 a chunk, if any.
  void submit(const Call& shared, const View* totals = nullptr) const {
    if (operands_.empty()) return;
    if (!shared.operands().empty()) require_same_device(op_, *context_, shared.context());
    const std::size_t width = list_width(*kernel_->program);
    std::vector<Operand> operands;
    std::int64_t chunks_done = 0;
    for (std::span<const Operand> rest = operands_; !rest.empty();) {
      const auto entries = rest.first((std::min)(rest.size(), max_list_entries * width));
      rest = rest.subspan(entries.size());
      operands.assign(entries.begin(), entries.end());
      operands.insert(operands.end(), shared.operands().begin(), shared.operands().end());
      if (totals != nullptr) {
        std::int64_t chunks = 0;
        for (std::size_t at = 0; at < entries.size(); at += width) {
          chunks += ceil_div(entries[at].layout.shape[0], list_chunk);
        }
        const Layout part = Layout::contiguous({chunks}, totals->layout.offset + chunks_done);
        operands.push_back(totals->with(part).operand(Access::write));
        chunks_done += chunks;
      }
      detail::submit({op_, kernel_, context_, operands, shared.scalars()});
    }
  }

 private:
  std::string_view op_;
  const Kernel* kernel_;
  Context* context_ = nullptr;
  std::vector<Operand> operands_;
  std::int64_t chunks_ = 0;
};

/// Throws if a view that is written shares memory with another. Racing updates have no meaning.
/// Views that are not contiguous are compared by their first element only.
TENSORKIT_ON_DEMAND
void require_apart(std::string_view op, std::span<const Operand> views) {
  struct Extent {
    const Buffer* unplaced;
    Interval bytes;
    bool written;
  };
  std::vector<Extent> extents;
  extents.reserve(views.size());
  for (Operand view : views) {
    if (view.layout.shape.count() == 0) continue;
    if (!view.layout.is_contiguous()) view.layout = Layout::contiguous({}, view.layout.offset);
    const bool placed = view.buffer->origin != Buffer::Origin::unplaced;
    extents.push_back({placed ? nullptr : view.buffer, view.addresses(), view.writes()});
  }
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) {
    return a.unplaced != b.unplaced ? std::less{}(a.unplaced, b.unplaced)
                                    : a.bytes.begin < b.bytes.begin;
  });
  const Buffer* space = nullptr;
  std::int64_t touched_end = 0;
  std::int64_t written_end = 0;
  for (const Extent& extent : extents) {
    if (std::exchange(space, extent.unplaced) != extent.unplaced) touched_end = written_end = 0;
    if (extent.bytes.begin < (extent.written ? touched_end : written_end)) {
      fail(op, ": a tensor that is updated shares memory with another; list a tied weight once");
    }
    touched_end = (std::max)(touched_end, extent.bytes.end);
    if (extent.written) written_end = extent.bytes.end;
  }
}

/// Overwrites entry i of the first lists with the results of `Definition` on entry i of all lists
/// and on `shared`. Contiguous entries go in one launch; any other takes a map of its own.
template <class Definition, Device D, Element... Updated, TensorList... Lists, class... Shared>
void update_lists(std::string_view op, Outputs<Updated...> /*unused*/,
                  const std::tuple<const Lists&...>& lists, const Shared&... shared) {
  require_device<D, EntryOf<Lists>..., Shared...>();
  using F = Lowered<Definition, Outputs<Updated...>, EntryOf<Lists>..., Shared...>;
  const std::size_t count = std::size(std::get<0>(lists));
  const auto for_each_entry = [&](auto visit) {
    for (std::size_t i = 0; i < count; ++i) {
      std::apply([&](const auto&... list) { visit(std::data(list)[i]...); }, lists);
    }
  };
  std::apply(
      [&](const Lists&... list) {
        if (((std::size(list) != count) || ...)) {
          fail(op, ": the lists have different lengths, ", Dims{std::size(list)...});
        }
      },
      lists);

  // Everything is checked before anything is changed.
  std::vector<Operand> views;
  views.reserve(count * sizeof...(Lists));
  for_each_entry([&](const auto&... tensor) {
    for (std::size_t port = 0; const View* view : {&tensor.view()...}) {
      const bool updated = port++ < sizeof...(Updated);
      views.push_back(view->operand(updated ? Access::update : Access::read));
      require_same_device(op, *views.front().buffer->context, view->context());
      require_same_shape(op, views[views.size() - port].layout.shape, view->shape());
      if (updated) require_writable(op, view->layout);
    }
  });
  require_apart(op, views);

  ListCall<> together(op, kernel_of<D, ListKernel<F>>);
  for_each_entry([&](const auto&... tensor) {
    if (count > 1 && (tensor.is_contiguous() && ...)) return together.add({&tensor.view()...});
    CallOf<F> alone(op, tensor..., shared...);
    const std::array entry{&tensor.view()...};
    for (std::size_t k = 0; k < sizeof...(Updated); ++k) alone.add(*entry[k], Access::write);
    submit_map(alone, kernel_of<D, MapKernel<F>>);
  });
  together.submit(CallOf<F>(op, shared...));
}

}  // namespace detail
}  // namespace tensorkit

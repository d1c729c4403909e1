#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/machine.hpp"
#include "tensorkit/cuda/team.hpp"
#include "tensorkit/kernels/list.hpp"

// One block a chunk. The table of entries travels in the kernel's parameters, so a launch needs
// no upload and a recorded one no memory of its own.

namespace tensorkit::cuda {

inline constexpr int list_threads = 256;
/// Parameters take time to send, so short lists have a table of this size.
inline constexpr std::size_t short_list_entries = 32;

template <Formula F, std::size_t Capacity>
struct ListTable {
  static constexpr std::size_t width = detail::list_width(F::program);

  struct Entry {
    std::int64_t length;
    Array<std::uint64_t, width> addresses;
  };

  explicit ListTable(const detail::ListOperands& operands)
      : count(static_cast<int>(operands.count())),
        total(operands.total != nullptr ? operands.total->address() : 0) {
    for (std::size_t k = 0; k < operands.shared.size(); ++k)
      shared[k] = operands.shared[k].address();
    for (std::size_t i = 0; i < operands.count(); ++i) {
      first_chunks[i] = static_cast<std::uint32_t>(chunks);
      chunks += detail::ceil_div(operands.length(i), detail::list_chunk);
      entries[i].length = operands.length(i);
      for (std::size_t k = 0; k < width; ++k)
        entries[i].addresses[k] = operands.entry(i)[k].address();
    }
  }

  TENSORKIT_DEVICE int entry_of(std::uint32_t chunk) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_chunks[middle] <= chunk ? low : high) = middle;
    }
    return low;
  }

  int count;
  std::int64_t chunks = 0;
  std::uint64_t total;
  Array<std::uint64_t, F::program.input_count - width> shared{};
  Array<std::uint32_t, Capacity> first_chunks{};
  Array<Entry, Capacity> entries{};
};

struct Add {
  TENSORKIT_DEVICE float operator()(float a, float b) const { return a + b; }
};

/// Runs `F` on the `length` elements at `addresses`, and returns this thread's share of the total.
template <bool Dense, int InFlight, Formula F, std::size_t Width, class Shared>
TENSORKIT_DEVICE float run_chunk(const Uniforms<F>& uniforms,
                                 const Array<std::uint64_t, Width>& addresses, const Shared& shared,
                                 int length) {
  const auto lanes_from = [length](auto* elements, int first) {
    return
        [=](int lane) { return elements + ::min(first + lane, length - (Dense ? pack_size : 1)); };
  };
  Inputs<F, Dense> constant;
  for_ports<F, PortKind::row_input>([&]<class Port>(Port) {
    using T = typename Port::Stored;
    detail::slot<Port::index>(constant) = widen<T>(*elements_at<T>(shared[Port::index - Width]));
  });

  constexpr int step = list_threads * pack_size;
  float total = 0;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x) * pack_size; first < length;
       first += step * InFlight) {
    Array<Inputs<F, Dense>, InFlight> inputs;
#pragma unroll
    for (int k = 0; k < InFlight; ++k) {
      inputs[k] = constant;
      for_ports<F, PortKind::input>([&]<class Port>(Port) {
        auto* const source = elements_at<typename Port::Stored>(addresses[Port::index]);
        detail::slot<Port::index>(inputs[k]) =
            Fetched<Port, Dense>::load(lanes_from(source, first + k * step));
      });
    }
#pragma unroll
    for (int k = 0; k < InFlight; ++k) {
      const int at = first + k * step;
      const Mask present = make_pack([&](int lane) { return at + (Dense ? 0 : lane) < length; });
      auto registers = evaluate(uniforms, inputs[k], present);
      for_ports<F, PortKind::output, PortKind::total>([&]<class Port>(Port) {
        using T = typename Port::Stored;
        const auto& values = detail::slot<Port::source>(registers);
        if constexpr (Port::kind == PortKind::total) {
          total += join_lanes(values, present, 0.0F, Add{});
        } else if (present[0]) {
          auto* const target = elements_at<T>(addresses[Port::index - F::program.input_count]);
          store_pack<T, Dense>(lanes_from(target, at), present, values);
        }
      });
    }
  }
  return total;
}

template <Formula F, std::size_t Capacity>
__global__ void __launch_bounds__(list_threads)
    list_kernel(const __grid_constant__ Uniforms<F> uniforms,
                const __grid_constant__ ListTable<F, Capacity> table) {
  const int index = table.entry_of(blockIdx.x);
  const auto& entry = table.entries[index];
  const std::int64_t start = (blockIdx.x - table.first_chunks[index]) * detail::list_chunk;
  const auto length = static_cast<int>(::min(entry.length - start, detail::list_chunk));
  auto addresses = entry.addresses;
  bool dense = length % pack_size == 0;
  for_ports<F, PortKind::input>([&]<class Port>(Port) {
    addresses[Port::index] += start * sizeof(typename Port::Stored);
    dense = dense && addresses[Port::index] % alignof(Fetched<Port, true>) == 0;
  });

  await_earlier_kernels();
  [[maybe_unused]] const float share =
      dense ? run_chunk<true, packs_in_flight<F, true>>(uniforms, addresses, table.shared, length)
            : run_chunk<false, 1>(uniforms, addresses, table.shared, length);
  if constexpr (has_port<F, PortKind::total>) {
    __shared__ float scratch[list_threads / warp_size];

    const float total = join_team(share, Add{}, 1, list_threads, scratch);
    if (threadIdx.x == 0) elements_at<float>(table.total)[blockIdx.x] = narrow<float>(total);
  }
}

template <Formula F, std::size_t Capacity>
void launch_list(Context& context, const detail::Launch& launch,
                 const detail::ListOperands& operands) {
  const ListTable<F, Capacity> table(operands);
  launch_kernel(context, launch.name, list_kernel<F, Capacity>,
                {table.chunks, list_threads, 0, /*starts_early=*/true},
                Uniforms<F>(context, launch), table);
}

template <Formula F>
void execute(Context& context, detail::ListKernel<F> /*family*/, const detail::Launch& launch) {
  const detail::ListOperands operands(launch);
  if (operands.count() <= short_list_entries) {
    launch_list<F, short_list_entries>(context, launch, operands);
  } else {
    launch_list<F, detail::max_list_entries>(context, launch, operands);
  }
}

}  // namespace tensorkit::cuda

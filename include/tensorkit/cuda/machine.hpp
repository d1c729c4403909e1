#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <type_traits>
#include <utility>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/expr/scalar_ops.hpp"
#include "tensorkit/expr/unroll.hpp"

// Running a Program on one pack, in a thread's registers.

namespace tensorkit::cuda {

using detail::Formula;
using detail::Opcode;
using detail::PortKind;
using detail::Reducer;

/// What device code needs to know of a port, as constants.
template <Formula F, std::size_t Index>
struct PortOf {
  static constexpr std::size_t index = Index;
  static constexpr PortKind kind = detail::port_of<F, Index>.kind;
  static constexpr std::size_t source = detail::port_of<F, Index>.source;
  using Stored = ElementOf<detail::port_of<F, Index>.type>;
};

/// Calls `fn(PortOf<F, i>{})` for each port i of one of these kinds.
template <Formula F, PortKind... Kinds, class Fn>
TENSORKIT_DEVICE void for_ports(Fn fn) {
  detail::static_for<0, F::program.port_count>([&](auto index) {
    using Port = PortOf<F, decltype(index)::value>;
    if constexpr (((Port::kind == Kinds) || ...)) fn(Port{});
  });
}

template <Formula F, PortKind Kind>
inline constexpr bool has_port = F::program.has(Kind);

template <Formula F>
inline constexpr bool is_row_formula = F::program.reduction_count > 0;

constexpr std::int64_t count_ports(const detail::Program& program, PortKind kind) {
  std::int64_t count = 0;
  for (std::size_t port = 0; port < program.port_count; ++port) {
    count += program.ports[port].kind == kind ? 1 : 0;
  }
  return count;
}

/// The packs of each input that a thread loads before it uses any: about eight vectors in all, or
/// sixteen single elements. More only costs registers and compile time.
template <Formula F, bool Dense, std::int64_t Most = gpu::packs_in_flight>
inline constexpr int packs_in_flight = [] {
  const auto inputs = count_ports(F::program, PortKind::input);
  if (inputs == 0) return 1;
  const std::int64_t packs = (Dense ? 8 : 4) / gpu::power_of_two_above(inputs);
  return static_cast<int>(std::clamp<std::int64_t>(packs, 1, Most));
}();

/// What a launch gives its Program besides tensors.
template <Formula F>
struct Uniforms {
  Uniforms(Context& context, const detail::Launch& launch) {
    if constexpr (F::program.uses(Opcode::require)) faults = fault_record(context);
    std::copy_n(launch.scalars.begin(), F::program.scalar_words, scalars.items);
  }

  detail::FaultRecord* faults = nullptr;
  Array<std::uint32_t, F::program.scalar_words> scalars{};
};

/// What a thread holds of an input: its raw words, a row's one value, or an index's four.
template <class Port, bool Dense, class T = typename Port::Stored>
using Fetched =
    std::conditional_t<Port::kind == PortKind::input, RawPack<T, Dense>,
                       std::conditional_t<Port::kind == PortKind::index, Pack<T>, Widened<T>>>;

template <Formula F, bool Dense, class Ports>
struct InputSlots;

template <Formula F, bool Dense, std::size_t... Port>
struct InputSlots<F, Dense, std::index_sequence<Port...>>
    : detail::Slot<Port, Fetched<PortOf<F, Port>, Dense>>... {};

/// One pack of every input. A kernel fills it through `detail::slot<port>`.
template <Formula F, bool Dense>
struct Inputs : InputSlots<F, Dense, std::make_index_sequence<F::program.input_count>> {};

/// `detail::scalar_op`, with the hardware's own instruction where that is within two ulp.
template <Opcode Op, class Result, std::uint32_t Immediate, class A, class... Rest>
TENSORKIT_DEVICE Result device_op(A a, Rest... rest) {
  if constexpr (Op == Opcode::round_f16) {
    return widen<f16>(narrow<f16>(a));
  } else if constexpr (Op == Opcode::round_bf16) {
    return widen<bf16>(narrow<bf16>(a));
  } else if constexpr (Op == Opcode::rsqrt) {
    return rsqrtf(a);
  } else if constexpr (Op == Opcode::sigmoid) {
    return __fdividef(1.0F, 1.0F + expf(-a));
  } else {
    return detail::scalar_op<Op, Result, Immediate>(a, rest...);
  }
}

/// One instruction, good to two units in the last place. Subnormal results become 0.
TENSORKIT_DEVICE float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

/// Two instructions where `expf` takes eight. Its error grows with |x| just as that of rounding x
/// does, so it suits x less a row's maximum, which was rounded.
TENSORKIT_DEVICE float coarse_exp(float x) {
  return power_of_two(x * std::numbers::log2e_v<float>);
}

/// The machine of expr/unroll.hpp.
template <Formula F, bool Dense>
struct Machine {
  template <class T>
  using Lanes = Pack<T>;

  const Uniforms<F>& uniforms;
  Inputs<F, Dense>& inputs;
  Mask present;  ///< Other lanes compute on anything, and report nothing.
  const float* row_results;

  template <std::size_t Port>
  TENSORKIT_DEVICE auto load() {
    if constexpr (PortOf<F, Port>::kind == PortKind::input) {
      return detail::slot<Port>(inputs).unpack();
    } else if constexpr (PortOf<F, Port>::kind == PortKind::index) {
      return detail::slot<Port>(inputs);
    } else {
      return splat(detail::slot<Port>(inputs));
    }
  }

  template <class T>
  TENSORKIT_DEVICE Pack<T> splat(T value) {
    return {{value, value, value, value}};
  }

  TENSORKIT_DEVICE std::uint32_t scalar_word(std::size_t word) { return uniforms.scalars[word]; }
  TENSORKIT_DEVICE Pack<float> reduced(std::size_t slot) { return splat(row_results[slot]); }

  template <Opcode Op, class Result, class First, std::uint32_t Immediate, class... Rest>
  TENSORKIT_DEVICE Pack<Result> apply(const Pack<First>& a, const Pack<Rest>&... rest) {
    if constexpr (Op == Opcode::swap_pairs) {
      return {{a[1], a[0], a[3], a[2]}};
    } else if constexpr (Op == Opcode::require) {
      require(static_cast<detail::Fault>(Immediate), a, rest...);
      return a;
    } else if constexpr (Op == Opcode::exp && is_row_formula<F>) {
      return make_pack([&](int lane) { return coarse_exp(a[lane]); });
    } else {
      return {{device_op<Op, Result, Immediate>(a[0], rest[0]...),
               device_op<Op, Result, Immediate>(a[1], rest[1]...),
               device_op<Op, Result, Immediate>(a[2], rest[2]...),
               device_op<Op, Result, Immediate>(a[3], rest[3]...)}};
    }
  }

  TENSORKIT_DEVICE void require(detail::Fault fault, const Pack<std::int32_t>& holds,
                                const Pack<std::int32_t>& values) {
    bool failed = false;
    std::int32_t value = 0;
#pragma unroll
    for (int lane = 0; lane < pack_size; ++lane) {
      if (!present[lane] || holds[lane] != 0) continue;
      failed = true;
      value = values[lane];
    }
    if (failed) report(uniforms.faults, fault, value);
  }
};

/// The registers of the last phase of `F` on one pack. Read them with `detail::slot<index>`.
template <Formula F, bool Dense>
TENSORKIT_DEVICE auto evaluate(const Uniforms<F>& uniforms, Inputs<F, Dense>& inputs,
                               const Mask& present, const float* row_results = nullptr) {
  Machine<F, Dense> machine{uniforms, inputs, present, row_results};
  detail::Registers<F, Machine<F, Dense>> registers;
  registers.run(machine);
  return registers;
}

}  // namespace tensorkit::cuda

#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/expr/scalar_ops.hpp"

// Turns a Program into straight-line C++ for the CPU and CUDA back ends. A back end supplies a
// machine, whose registers hold several neighbouring elements:
//
//   template <Register T> using Lanes;
//   template <std::size_t Port> Lanes<T> load();
//   template <Register T> Lanes<T> splat(T value);
//   std::uint32_t scalar_word(std::size_t word);
//   Lanes<float> reduced(std::size_t slot);                                // row family only
//   template <Opcode, Register Result, Register First, std::uint32_t Immediate>
//   Lanes<Result> apply(Lanes<First> a, ...);                              // arity(op) arguments

namespace tensorkit::detail {

/// Calls `fn(std::integral_constant<std::size_t, i>{})` for each i in [Begin, End).
TENSORKIT_MAY_CALL_HOST
template <std::size_t Begin, std::size_t End, class Fn>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE void static_for(Fn&& fn) {
  if constexpr (Begin < End) {
    fn(std::integral_constant<std::size_t, Begin>{});
    static_for<Begin + 1, End>(fn);
  }
}

template <std::size_t Index, class Lanes>
struct Slot {
  Lanes value;
};

template <std::size_t Index, class Lanes>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE Lanes& slot(Slot<Index, Lanes>& registers) {
  return registers.value;
}

/// Device code may read a Program only in constant expressions, so these name its parts.
template <Formula F, std::size_t Index>
inline constexpr Instruction instruction_of = F::program.code[Index];

template <Formula F, std::size_t Index, std::size_t Arg>
inline constexpr std::size_t argument_of = F::program.code[Index].args[Arg];

template <Formula F, std::size_t Index>
inline constexpr Port port_of = F::program.ports[Index];

template <Formula F, std::size_t Index>
using RegisterOf = ElementOf<instruction_of<F, Index>.type>;

/// The instructions that are the same all along a row can be run once, ahead of the others.
enum class Part : std::uint8_t { all, uniform, varying };

template <Formula F, std::size_t Index, std::size_t Phase, Part Which>
inline constexpr bool is_needed =
    (instruction_of<F, Index>.phases >> Phase & 1U) != 0 &&
    (Which == Part::all || instruction_of<F, Index>.varies == (Which == Part::varying));

template <Formula F, class Machine, class Indices = std::make_index_sequence<F::program.length>>
struct Registers;

/// The values of one phase of `F` at one position. Read them with `slot<index>(registers)`.
template <Formula F, class Machine, std::size_t... Index>
struct Registers<F, Machine, std::index_sequence<Index...>>
    : Slot<Index, typename Machine::template Lanes<RegisterOf<F, Index>>>... {
  template <std::size_t Phase = F::program.last_phase, Part Which = Part::all>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE void run(Machine& machine) {
    (step<Index, is_needed<F, Index, Phase, Which>>(machine), ...);
  }

 private:
  template <std::size_t I, bool Needed>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE void step([[maybe_unused]] Machine& machine) {
    if constexpr (Needed) slot<I>(*this) = compute<I>(machine);
  }

  TENSORKIT_MAY_CALL_HOST
  template <std::size_t I>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE auto compute(Machine& machine) {
    using T = RegisterOf<F, I>;
    constexpr Opcode op = instruction_of<F, I>.op;
    constexpr std::uint32_t immediate = instruction_of<F, I>.immediate;
    if constexpr (op == Opcode::load) {
      return machine.template load<immediate>();
    } else if constexpr (op == Opcode::reduced) {
      return machine.reduced(immediate);
    } else if constexpr (op == Opcode::constant && sizeof(T) == 8) {
      return machine.splat(T{static_cast<std::int32_t>(immediate)});
    } else if constexpr (op == Opcode::constant) {
      return machine.splat(bits_as<T>(immediate));
    } else if constexpr (op == Opcode::scalar && sizeof(T) == 8) {
      const std::uint64_t high = machine.scalar_word(immediate + 1);
      return machine.splat(static_cast<T>(high << 32U | machine.scalar_word(immediate)));
    } else if constexpr (op == Opcode::scalar) {
      return machine.splat(bits_as<T>(machine.scalar_word(immediate)));
    } else {
      return apply<I>(machine, std::make_index_sequence<arity(op)>{});
    }
  }

  TENSORKIT_MAY_CALL_HOST
  template <std::size_t I, std::size_t... Arg>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE auto apply(Machine& machine,
                                                    std::index_sequence<Arg...> /*unused*/) {
    using First = RegisterOf<F, argument_of<F, I, 0>>;
    return machine.template apply<instruction_of<F, I>.op, RegisterOf<F, I>, First,
                                  instruction_of<F, I>.immediate>(
        slot<argument_of<F, I, Arg>>(*this)...);
  }
};

}  // namespace tensorkit::detail

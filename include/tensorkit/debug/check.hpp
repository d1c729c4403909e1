#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/cpu/cpu.hpp"
#include "tensorkit/debug/interpreter.hpp"
#include "tensorkit/debug/mirror.hpp"
#include "tensorkit/kernels/conv.hpp"
#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/ops/dispatch.hpp"

// Check mode (TENSORKIT_CHECK=1): each GPU launch is repeated on the CPU from the same inputs.
//
// No fixed tolerance suits both a plain product and a difference that cancels, or a comparison on
// the edge. So where the two differ by more than their last bits, the CPU runs again with noise of
// the size of rounding errors, and the GPU is wrong only if it is far outside what that gives.

namespace tensorkit::detail {

template <Formula F>
void run_reference(MapKernel<F> /*unused*/, cpu::Context& host, const Launch& launch, Noise noise) {
  cpu::run_map(host, launch, Interpreter(F::program, noise, false));
}

template <Formula F>
void run_reference(RowKernel<F> /*unused*/, cpu::Context& host, const Launch& launch, Noise noise) {
  cpu::run_rows(host, launch, Interpreter(F::program, noise, false));
}

template <Formula F>
void run_reference(ListKernel<F> /*unused*/, cpu::Context& host, const Launch& launch,
                   Noise noise) {
  cpu::run_list(host, launch, Interpreter(F::program, noise, false));
}

template <Reducer R, Formula F>
void run_reference(ReduceKernel<R, F> /*unused*/, cpu::Context& host, const Launch& launch,
                   Noise noise) {
  const Interpreter prologue(F::program, noise, R == Reducer::sum);
  cpu::ReduceRun<R, cpu::PrologueResult<F>>(launch, prologue).run(host);
}

/// The spacing of a float type's values, relative to them.
constexpr double relative_step(DType type) {
  return type == DType::bf16 ? 0x1p-7 : type == DType::f16 ? 0x1p-10 : 0x1p-23;
}

/// Moves each float that a launch reads by up to `level`, or by one step of its type.
inline void blur_inputs(const Launch& launch, Noise noise, double level) {
  for (std::uint64_t port = 0; const Operand& operand : launch.operands) {
    ++port;
    if (noise.seed == 0 || operand.buffer == nullptr || !operand.reads()) continue;
    with_element(operand.type, [&]<Element T>(T) {
      if constexpr (FloatElement<T>) {
        T* const values = reinterpret_cast<T*>(operand.buffer->place.host);
        const double size = (std::max)(level, relative_step(operand.type));
        for (std::int64_t i = 0; i < operand.layout.span().size(); ++i) {
          values[i] = static_cast<T>(values[i] * (1 + size * noise.at(port, i)));
        }
      }
    });
  }
}

template <class Family>
bool allows_tf32([[maybe_unused]] const Launch& launch) {
  if constexpr (std::same_as<Family, MatmulKernel<float>>) {
    return launch.parameters<MatmulParameters>().tf32;
  } else if constexpr (std::same_as<Family, ConvKernel<float>> ||
                       std::same_as<Family, ConvWeightGradientKernel<float>>) {
    return launch.parameters<ConvParameters>().tf32;
  } else {
    return false;
  }
}

/// A family with no Program runs the CPU's own kernel, with the noise on its inputs.
template <class Family>
void run_reference(Family family, cpu::Context& host, const Launch& launch, Noise noise) {
  const bool is_coarse = allows_tf32<Family>(launch);
  blur_inputs(launch, noise, is_coarse ? relative_step(DType::f16) : Interpreter::noise_level);
  execute(host, family, launch);
}

/// One output element on which the device and the CPU differ.
struct Suspect {
  std::size_t port = 0;
  std::int64_t position = 0;
  double device = 0;
  double host = 0;
  double lowest = host;  ///< Over the CPU's runs.
  double highest = host;

  /// Takes in one more of the CPU's results, and says whether they now account for the device's.
  bool explained_with(double value, DType type) {
    if (value == device || (std::isnan(value) && std::isnan(device))) return true;
    lowest = std::fmin(lowest, value);
    highest = std::fmax(highest, value);
    if (!is_float(type)) return lowest < highest && lowest <= device && device <= highest;
    const double smallest = type == DType::f16 ? 0x1p-24 : 0x1p-120;
    const double slack = 4 * (highest - lowest) + smallest +
                         (relative_step(type) + 2 * Interpreter::noise_level) * std::abs(host);
    return lowest - slack <= device && device <= highest + slack;
  }
};

inline double number_at(const Operand& operand, std::int64_t position) {
  return with_element(operand.type, [&]<Element T>(T) {
    return static_cast<double>(element_at<T>(operand, position));
  });
}

inline std::vector<Suspect> differences(const Launch& device, const Launch& host) {
  std::vector<Suspect> suspects;
  for (std::size_t port = 0; port < device.operands.size(); ++port) {
    const Operand& operand = device.operands[port];
    if (!operand.writes() || operand.access == Access::scratch) continue;
    for (std::int64_t i = 0, count = operand.layout.shape.count(); i < count; ++i) {
      Suspect suspect{port, i, number_at(operand, i), number_at(host.operands[port], i)};
      if (!suspect.explained_with(suspect.host, operand.type)) suspects.push_back(suspect);
    }
  }
  return suspects;
}

[[noreturn]] inline void report(const Launch& launch, const std::vector<Suspect>& suspects) {
  constexpr std::size_t most_listed = 8;
  std::string shapes;
  for (const Operand& operand :
       launch.operands.first((std::min)(launch.operands.size(), most_listed))) {
    shapes += text(shapes.empty() ? "" : ", ", operand.type, operand.layout.shape);
  }
  const Suspect& first = suspects.front();
  const Operand& output = launch.operands[first.port];
  Dims position = output.layout.shape;
  for (std::int64_t rest = first.position, axis = position.rank(); axis-- > 0;) {
    rest /= std::exchange(position[axis], rest % position[axis]);
  }
  const auto shown = [&output](double value) {
    return is_float(output.type) ? text(static_cast<float>(value)) : text(value);
  };
  fail("check: ", launch.name, " on ", launch.context->name(), " disagrees with the CPU at ",
       position, " of operand ", first.port, ": ", shown(first.device), " against ",
       shown(first.host), " (", suspects.size(), " elements differ; the operands are ", shapes,
       launch.operands.size() > most_listed ? ", ...)" : ")");
}

using Reference = void (*)(cpu::Context&, const Launch&, Noise);

inline void run_and_compare(const Launch& launch, void (*run)(const Launch&), Reference reference) {
  constexpr std::uint64_t most_reruns = 16;
  const InterceptorScope unobserved(nullptr);
  const Mirror before(launch);
  run(launch);
  const Mirror device(launch);
  std::vector<Suspect> suspects;
  for (std::uint64_t seed = 0; seed <= most_reruns; ++seed) {
    const Mirror host(before.launch());
    reference(static_cast<cpu::Context&>(*host.launch().context), host.launch(), Noise{seed});
    if (seed == 0) suspects = differences(device.launch(), host.launch());
    std::size_t left = 0;
    for (Suspect& suspect : suspects) {
      const Operand& output = host.launch().operands[suspect.port];
      if (!suspect.explained_with(number_at(output, suspect.position), output.type)) {
        suspects[left++] = suspect;
      }
    }
    suspects.resize(left);
    if (suspects.empty()) return;
  }
  report(launch, suspects);
}

template <class Family>
struct Checker {
  static void run(const Launch& launch, void (*on_device)(const Launch&)) {
    run_and_compare(launch, on_device, [](cpu::Context& host, const Launch& copy, Noise noise) {
      run_reference(Family{}, host, copy, noise);
    });
  }
};

}  // namespace tensorkit::detail

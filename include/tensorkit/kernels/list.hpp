#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/expr/program.hpp"

namespace tensorkit::detail {

/// Each entry of a list is cut into chunks of this many elements; its last may be shorter.
inline constexpr std::int64_t list_chunk = 4096;
/// Entries in one launch. With it the table fits a CUDA kernel's 32 KiB of parameters.
inline constexpr std::size_t max_list_entries = 512;

/// Runs a Program over a whole list of tensors in one launch.
///
/// Operands: for each entry, the Program's `input` ports (at most 6, and first among the ports),
/// contiguous, of rank 1, equally long and not empty. Then the `row_input` ports, one element each,
/// which all entries share. Then, if the Program has a total, contiguous f32 with one sum for each
/// chunk of each entry, in order. Output k overwrites the entry's operand k.
template <Formula F>
struct ListKernel {
  static constexpr const Program* program = &F::program;
};

/// How many operands each entry has.
constexpr std::size_t list_width(const Program& program) {
  std::size_t width = 0;
  while (width < program.input_count && program.ports[width].kind == PortKind::input) ++width;
  return width;
}

/// The operands of a list launch, by role.
struct ListOperands {
  explicit ListOperands(const Launch& launch) : width(list_width(*launch.kernel->program)) {
    const Program& program = *launch.kernel->program;
    std::span<const Operand> rest = launch.operands;
    if (program.has(PortKind::total)) {
      total = &rest.back();
      rest = rest.first(rest.size() - 1);
    }
    shared = rest.last(program.input_count - width);
    entries = rest.first(rest.size() - shared.size());
  }

  std::size_t count() const { return entries.size() / width; }
  std::span<const Operand> entry(std::size_t index) const {
    return entries.subspan(index * width, width);
  }
  std::int64_t length(std::size_t index) const { return entries[index * width].layout.shape[0]; }

  std::size_t width;
  std::span<const Operand> entries;
  std::span<const Operand> shared;
  const Operand* total = nullptr;
};

}  // namespace tensorkit::detail

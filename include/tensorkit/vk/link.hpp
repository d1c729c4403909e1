#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/core/error.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/vk/program_constants.hpp"

// Shaders run a Program by one call of `perform` for each instruction (shaders/interpreter.glsl).
// A driver would inline that whole switch at every call before it folds any, which takes seconds,
// and would not fold it at all in a loop past some size. So each call is pointed at the function
// that its case calls, and the functions that are left unused are dropped. No code is generated.

namespace tensorkit::vulkan {

/// A SPIR-V module, cut into instructions and functions.
class Module {
 public:
  using Id = std::uint32_t;
  using Instruction = std::span<const std::uint32_t>;
  using Function = std::vector<Instruction>;

  explicit Module(std::span<const std::uint32_t> words) : header_(words.first(header_words)) {
    std::vector<Instruction>* section = &preamble_;
    for (words = words.subspan(header_words); !words.empty();) {
      const Instruction next = words.first(words[0] >> 16U);
      words = words.subspan(next.size());
      if (op(next) == Op::entry_point) entry_point_ = next[2];
      if (op(next) == Op::function) section = &functions_[next[2]];
      section->push_back(next);
    }
  }

  /// Makes the i-th call of `perform` call the step for instruction i, or removes it if the Program
  /// has ended.
  void bind(const detail::Program& program) {
    const Id perform = find_perform();
    const std::map<std::uint32_t, Id> steps = cases_of(functions_.at(perform));
    bound_.reserve(program.length);
    for (auto& [id, function] : functions_) {
      Function kept;
      for (const Instruction instruction : function) {
        if (callee(instruction) != perform) {
          kept.push_back(instruction);
        } else if (bound_.size() < program.length) {
          const auto step = steps.find(step_case(program, bound_.size()));
          if (step == steps.end()) detail::fail("Vulkan: a shader lacks an opcode of its formula");
          bound_.emplace_back(instruction.begin(), instruction.end())[callee_word] = step->second;
          kept.emplace_back(bound_.back());
        }
      }
      function = std::move(kept);
    }
  }

  /// Removes the calls of void functions from each branch that `constants` rule out, where its
  /// condition is one of them, or asks whether one is above a number.
  void prune(std::span<const std::uint32_t> constants) {
    Id void_type = 0;
    std::map<Id, std::uint32_t> values;
    for (const Instruction next : preamble_) {
      if (op(next) == Op::type_void) void_type = next[1];
      if (op(next) == Op::constant) values[next[2]] = next[3];
      if (op(next) == Op::decorate && next[2] == spec_id && next[3] < constants.size()) {
        values[next[1]] = constants[next[3]];
      }
      if (op(next) == Op::spec_constant_op && static_cast<Op>(next[3]) == Op::unsigned_greater &&
          values.contains(next[4]) && values.contains(next[5])) {
        values[next[2]] = values[next[4]] > values[next[5]] ? 1 : 0;
      }
    }
    for (auto& [id, function] : functions_) {
      Function kept;
      // An `if` is laid out as its first branch, its second, and the label where they merge.
      std::map<Id, Id> dead_spans;
      Id dead_until = 0;
      for (const Instruction instruction : function) {
        if (op(instruction) == Op::branch_conditional && op(kept.back()) == Op::selection_merge &&
            values.contains(instruction[1])) {
          const Id merge = kept.back()[1];
          if (values[instruction[1]] == 0)
            dead_spans[instruction[2]] = instruction[3];
          else if (instruction[3] != merge)
            dead_spans[instruction[3]] = merge;
        } else if (op(instruction) == Op::label &&
                   (dead_until == 0 || dead_until == instruction[1])) {
          dead_until = dead_spans[instruction[1]];
        }
        if (dead_until == 0 || callee(instruction) == 0 || instruction[1] != void_type) {
          kept.push_back(instruction);
        }
      }
      function = std::move(kept);
    }
  }

  /// The module, with only the functions that its entry point reaches.
  std::vector<std::uint32_t> words() const {
    std::set<Id> reached;
    for (std::vector<Id> waiting{entry_point_}; !waiting.empty();) {
      const Id id = waiting.back();
      waiting.pop_back();
      if (!reached.insert(id).second) continue;
      for (const Instruction instruction : functions_.at(id)) {
        if (callee(instruction) != 0) waiting.push_back(callee(instruction));
      }
    }
    std::vector<std::uint32_t> code;
    std::vector<bool> is_dropped(header_[bound_word]);
    for (const auto& [id, function] : functions_) {
      const bool is_kept = reached.contains(id);
      for (const Instruction instruction : function) {
        if (is_kept) {
          code.insert(code.end(), instruction.begin(), instruction.end());
        } else if (instruction.size() > 2 && op(instruction) != Op::store) {
          // Word 2 is its result, or else a label or a literal, which is not decorated.
          is_dropped[instruction[2]] = true;
        }
      }
    }
    std::vector<std::uint32_t> words(header_.begin(), header_.end());
    for (const Instruction instruction : preamble_) {
      if (op(instruction) == Op::decorate && is_dropped[instruction[1]]) continue;
      words.insert(words.end(), instruction.begin(), instruction.end());
    }
    words.insert(words.end(), code.begin(), code.end());
    return words;
  }

 private:
  enum class Op : std::uint16_t {
    entry_point = 15,
    type_void = 19,
    constant = 43,
    spec_constant_op = 52,
    function = 54,
    function_call = 57,
    store = 62,
    decorate = 71,
    unsigned_greater = 172,
    selection_merge = 247,
    label = 248,
    branch_conditional = 250,
    multiway_branch = 251,
  };
  static constexpr std::size_t header_words = 5;
  static constexpr std::size_t callee_word = 3;
  static constexpr std::uint32_t spec_id = 1;   // A decoration.
  static constexpr std::size_t bound_word = 3;  // Of the header: above all ids.

  static Op op(Instruction instruction) { return static_cast<Op>(instruction[0] & 0xFFFFU); }

  /// 0 unless it is a call.
  static Id callee(Instruction instruction) {
    return op(instruction) == Op::function_call ? instruction[callee_word] : 0;
  }

  /// It is the one function with a switch.
  Id find_perform() const {
    for (const auto& [id, function] : functions_) {
      const auto is_switch = [](Instruction next) { return op(next) == Op::multiway_branch; };
      if (std::any_of(function.begin(), function.end(), is_switch)) return id;
    }
    detail::fail("Vulkan: a shader that has no interpreter was given a formula");
  }

  /// From each case of a function's switch to the function that it calls.
  static std::map<std::uint32_t, Id> cases_of(const Function& function) {
    std::map<std::uint32_t, Id> cases;
    Instruction targets;  // Pairs of a value and a label.
    Id label = 0;
    for (const Instruction instruction : function) {
      if (op(instruction) == Op::multiway_branch) targets = instruction.subspan(3);
      if (op(instruction) == Op::label) label = instruction[1];
      for (std::size_t at = 0; callee(instruction) != 0 && at < targets.size(); at += 2) {
        if (targets[at + 1] == label) cases[targets[at]] = callee(instruction);
      }
    }
    return cases;
  }

  Instruction header_;
  std::vector<Instruction> preamble_;
  std::map<Id, Function> functions_;
  Id entry_point_ = 0;
  std::vector<std::vector<std::uint32_t>> bound_;  // The calls that `bind` has rewritten.
};

/// A shader that includes shaders/interpreter.glsl, cut down to what one pipeline needs.
inline std::vector<std::uint32_t> link(std::span<const std::uint32_t> code,
                                       const detail::Program& program,
                                       std::span<const std::uint32_t> constants) {
  Module parsed(code);
  parsed.bind(program);
  parsed.prune(constants);
  return parsed.words();
}

}  // namespace tensorkit::vulkan

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/array.hpp"
#include "support/backend.hpp"

// Running an op once on seeded operands, and keeping all that went in and came out.

namespace tensorkit::test {

struct Stored {
  Array values;
  DType type;
};

struct Trial {
  /// Operands are drawn so that this type holds them exactly, whatever type the op runs in.
  DType drawn_as;
  std::map<std::string, Stored> inputs{};
  std::map<std::string, double> options{};
  std::vector<Stored> outputs{};

  /// Values that depend on the name alone, and so not on the order in which they are asked for.
  const Array& draw(const std::string& name, DType type, const Shape& shape, double low,
                    double high) {
    std::uint64_t seed = 0;
    for (const char letter : name) seed = seed * 131 + static_cast<std::uint64_t>(letter);
    return (inputs[name] = {uniform(type, shape, seed, low, high), type}).values;
  }
};

/// What an op that runs in T takes its operands from, and gives its results to.
template <Element T>
class TrialOperands {
 public:
  using value_type = T;

  explicit TrialOperands(Trial& trial) : trial_(&trial) {}

  TestTensor<T> values(const std::string& name, const Shape& shape, double low = -2,
                       double high = 2) const {
    return upload<T>(trial_->draw(name, trial_->drawn_as, shape, low, high));
  }

  TestTensor<float> f32(const std::string& name, const Shape& shape, double low = -2,
                        double high = 2) const {
    return upload(trial_->draw(name, DType::f32, shape, low, high));
  }

  TestTensor<std::int32_t> indices(const std::string& name, const Shape& shape,
                                   double bound) const {
    return upload<std::int32_t>(trial_->draw(name, DType::i32, shape, 0, bound));
  }

  template <class Number>
  Number option(const std::string& name, Number value) const {
    trial_->options[name] = static_cast<double>(value);
    return value;
  }

  template <Expression... Results>
  void give(const Results&... results) const {
    (trial_->outputs.push_back({download(results), dtype_of<ValueOf<Results>>}), ...);
  }

 private:
  Trial* trial_;
};

/// One op in one element type.
struct OpCase {
  std::string op;
  DType type;
  std::function<void(Trial&)> body;

  Trial run(DType drawn_as) const {
    Trial trial{drawn_as};
    body(trial);
    return trial;
  }
};

template <Element... Types>
struct TypeList {};

inline constexpr TypeList<float, f16, bf16> float_types;
inline constexpr TypeList<std::int32_t, std::uint32_t, std::int64_t, std::uint8_t> integer_types;
inline constexpr TypeList<float, f16, bf16, std::int32_t, std::uint32_t, std::int64_t, std::uint8_t>
    all_types;

struct OpCases {
  /// `body` takes the TrialOperands of each type.
  template <Element... Types, class Body>
  void add(const std::string& op, TypeList<Types...> /*unused*/, Body body) {
    (cases.push_back(
         {op, dtype_of<Types>, [body](Trial& trial) { body(TrialOperands<Types>(trial)); }}),
     ...);
  }

  std::vector<OpCase> cases;
};

}  // namespace tensorkit::test

#pragma once

// f32 products through the host's CBLAS, for programs that define TENSORKIT_USE_BLAS.

#ifdef TENSORKIT_USE_BLAS

#include <cblas.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/kernels/matmul.hpp"

namespace tensorkit::cpu::product {

/// CBLAS has no 16-bit types, counts in `int`, and may add the terms of a long sum one by one.
inline bool suits_blas(const detail::MatmulProblem& problem) {
  constexpr std::int64_t long_sum = 16384;
  const std::int64_t largest = (std::max)({problem.m, problem.n, problem.k, problem.a.leading,
                                           problem.b.leading, problem.result.leading});
  return problem.type == DType::f32 && problem.k <= long_sum &&
         largest <= (std::numeric_limits<int>::max)();
}

inline void multiply_with_blas(const detail::Launch& launch, const detail::MatmulProblem& problem) {
  const auto order = [](const detail::MatrixStorage& storage) {
    return storage.by_columns ? CblasTrans : CblasNoTrans;
  };
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  for (std::int64_t batch = 0; batch < problem.batches; ++batch) {
    const float* a = launch.operands[0].host<float>() + batch * problem.a.batch_stride;
    const float* b = launch.operands[1].host<float>() + batch * problem.b.batch_stride;
    float* result = launch.operands[detail::MatmulProblem::result_operand].host<float>() +
                    batch * problem.result.batch_stride;
    for (std::int64_t row = 0; problem.has_bias && row < problem.m; ++row) {
      std::copy_n(launch.operands[detail::MatmulProblem::bias_operand].host<float>(), problem.n,
                  result + row * problem.result.leading);
    }
    cblas_sgemm(CblasRowMajor, order(problem.a), order(problem.b), narrow(problem.m),
                narrow(problem.n), narrow(problem.k), 1, a, narrow(problem.a.leading), b,
                narrow(problem.b.leading), problem.has_bias || problem.accumulates ? 1 : 0, result,
                narrow(problem.result.leading));
  }
}

}  // namespace tensorkit::cpu::product

#endif

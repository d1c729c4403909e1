#pragma once

#include <cublasLt.h>

#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/kernels/matmul.hpp"

// Products through cuBLASLt. It stores matrices by columns, so it is asked for the transpose of
// the result: that of b times that of a.

namespace tensorkit::cuda::cublas {

inline void check(std::string_view op, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();
  detail::fail(op, ": cuBLASLt reports ", cublasLtGetStatusName(status), ": ",
               cublasLtGetStatusString(status));
}

/// An object of cuBLASLt's, made by `create(&handle, arguments...)`.
template <class Handle, auto Destroy>
class Object {
 public:
  template <class... Arguments>
  Object(std::string_view op, auto create, Arguments... arguments) {
    check(op, create(&handle_, arguments...));
  }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object() { Destroy(handle_); }

  operator Handle() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

using Library = Object<cublasLtHandle_t, cublasLtDestroy>;
using Description = Object<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Object<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

template <class Value>
void set(std::string_view op, const Description& description, cublasLtMatmulDescAttributes_t name,
         Value value) {
  check(op, cublasLtMatmulDescSetAttribute(description, name, &value, sizeof value));
}

template <class Value>
void set(std::string_view op, const Preference& preference,
         cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check(op, cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
}

inline cudaDataType_t data_type(DType type) {
  return type == DType::f32 ? CUDA_R_32F : type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// A batch of `rows` x `columns` matrices, whose contiguous lines cuBLASLt sees as columns.
struct Matrices : Object<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> {
  Matrices(std::string_view op, DType type, std::int64_t batches, std::int64_t rows,
           std::int64_t columns, const detail::MatrixStorage& storage)
      : Object(op, cublasLtMatrixLayoutCreate, data_type(type),
               static_cast<std::uint64_t>(storage.by_columns ? rows : columns),
               static_cast<std::uint64_t>(storage.by_columns ? columns : rows), storage.leading) {
    const auto count = static_cast<std::int32_t>(batches);
    check(op, cublasLtMatrixLayoutSetAttribute(*this, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                               sizeof count));
    check(op, cublasLtMatrixLayoutSetAttribute(*this, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                               &storage.batch_stride, sizeof storage.batch_stride));
  }
};

struct Addresses {
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint64_t result = 0;
  std::uint64_t bias = 0;

  /// The powers of two that divide them, up to what a buffer that is not placed yet is sure of.
  Addresses alignments() const {
    const auto of = [](std::uint64_t address) {
      return std::uint64_t{1} << std::countr_zero(address | detail::buffer_alignment);
    };
    return {of(a), of(b), of(result), of(bias)};
  }

  auto operator<=>(const Addresses&) const = default;
};

/// All that the choice of a kernel depends on.
struct Request {
  detail::MatmulProblem problem;
  Addresses alignments;

  auto operator<=>(const Request&) const = default;
};

/// The kernel chosen for one request.
class Plan {
 public:
  Plan(std::string_view op, const Library& library, const Request& request)
      : description_(op, cublasLtMatmulDescCreate,
                     request.problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                     CUDA_R_32F),
        a_(op, request.problem.type, request.problem.batches, request.problem.m, request.problem.k,
           request.problem.a),
        b_(op, request.problem.type, request.problem.batches, request.problem.k, request.problem.n,
           request.problem.b),
        result_(op, request.problem.result_type, request.problem.batches, request.problem.m,
                request.problem.n, request.problem.result),
        beta_(request.problem.accumulates ? 1 : 0) {
    describe(op, request);
    choose(op, library, request);
  }

  /// Whether cuBLASLt has any kernel for the request.
  bool exists() const { return found_ != 0; }
  std::size_t workspace_bytes() const { return choice_.workspaceSize; }

  void run(std::string_view op, const Library& library, const Addresses& at,
           std::uint64_t workspace, cudaStream_t stream) const {
    const auto data = [](std::uint64_t address) { return reinterpret_cast<void*>(address); };
    if (at.bias != 0) set(op, description_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, data(at.bias));
    const float alpha = 1;
    check(op, cublasLtMatmul(library, description_, &alpha, data(at.b), b_, data(at.a), a_, &beta_,
                             data(at.result), result_, data(at.result), result_, &choice_.algo,
                             data(workspace), workspace_bytes(), stream));
  }

 private:
  static constexpr std::uint64_t max_workspace_bytes = std::uint64_t{32} << 20U;

  void describe(std::string_view op, const Request& request) const {
    const detail::MatmulProblem& problem = request.problem;
    const auto order = [](const detail::MatrixStorage& storage) {
      return storage.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(op, description_, CUBLASLT_MATMUL_DESC_TRANSA, order(problem.b));
    set(op, description_, CUBLASLT_MATMUL_DESC_TRANSB, order(problem.a));
    if (!problem.has_bias) return;
    set(op, description_, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(op, description_, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(problem.bias_type));
    // The heuristic reads the bias's alignment from this pointer, and follows it nowhere.
    set(op, description_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, request.alignments.bias);
  }

  void choose(std::string_view op, const Library& library, const Request& request) {
    const Preference preference(op, cublasLtMatmulPreferenceCreate);
    set(op, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
    // The other ways to split a sum round its parts to the result's type.
    set(op, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    const auto align = [&](cublasLtMatmulPreferenceAttributes_t matrix, std::uint64_t bytes) {
      set(op, preference, matrix, static_cast<std::uint32_t>(bytes));
    };
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, request.alignments.b);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, request.alignments.a);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, request.alignments.result);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, request.alignments.result);
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        library, description_, b_, a_, result_, result_, preference, 1, &choice_, &found_);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
      found_ = 0;
    } else {
      check(op, status);
    }
  }

  Description description_;
  Matrices a_;
  Matrices b_;
  Matrices result_;
  float beta_;
  cublasLtMatmulHeuristicResult_t choice_{};
  int found_ = 0;
};

/// A context's handle, and the plans that it has made. Use it under an `Enqueue`.
class Plans {
 public:
  const Library& library() const { return library_; }

  /// Valid until the next call.
  const Plan& get(std::string_view op, const Request& request) {
    if (const auto known = plans_.find(request); known != plans_.end()) return known->second;
    if (plans_.size() == max_plans) plans_.clear();
    return plans_.try_emplace(request, op, library_, request).first->second;
  }

 private:
  /// Bounds the memory of a program whose shapes never repeat.
  static constexpr std::size_t max_plans = 4096;

  Library library_{"matmul", cublasLtCreate};
  std::map<Request, Plan> plans_;
};

}  // namespace tensorkit::cuda::cublas

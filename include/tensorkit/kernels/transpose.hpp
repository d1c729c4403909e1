#pragma once

#include "tensorkit/core/dtype.hpp"

namespace tensorkit::detail {

/// Copies between two memory orders in whole vectors, where a map moves single elements. Only the
/// CPU has it.
///
/// Operands, of type T and of one shape [outer axes..., lines, length], which is not empty:
///   0. The source, whose last axis has stride 1.
///   1. The target, apart from it, whose axis of lines has stride 1.
template <FloatElement T>
struct TransposeKernel {};

}  // namespace tensorkit::detail

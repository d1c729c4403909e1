#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/cpu/eigen.hpp"
#include "tensorkit/expr/scalar_ops.hpp"

// SIMD registers as wide as Eigen's, for every register type, and how elements enter and leave
// them. They are compiler vectors, since Eigen has few integer operations.

namespace tensorkit::cpu {

using detail::Register;

/// Eigen's float vector; a plain float where Eigen has no SIMD.
using Packet = Eigen::internal::packet_traits<float>::type;

inline constexpr int lane_count = sizeof(Packet) < 16 ? 4 : sizeof(Packet) / sizeof(float);

template <class T, int Count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): an alias drops the attribute when T is dependent.
  typedef T type __attribute__((vector_size(sizeof(T) * Count)));
};

/// Twice a register's width, which compilers pass badly as a vector.
template <>
struct VectorOf<std::int64_t, lane_count> {
  using type = std::array<std::int64_t, lane_count>;
};

template <class T, int Count = lane_count>
using Lanes = typename VectorOf<T, Count>::type;

using Floats = Lanes<float>;
using Ints = Lanes<std::int32_t>;
using Words = Lanes<std::uint32_t>;

/// How many lanes the vector at position `at` has, if positions stop before `end`.
constexpr int lanes_at(std::int64_t at, std::int64_t end) {
  return static_cast<int>(end - at < lane_count ? end - at : lane_count);
}

/// The lanes `fn(0)`, `fn(1)`...
template <class T, class Fn>
TENSORKIT_INLINE Lanes<T> each_lane(Fn fn) {
  Lanes<T> result{};
  for (std::size_t lane = 0; lane < lane_count; ++lane) result[lane] = fn(lane);
  return result;
}

template <Register T>
TENSORKIT_INLINE Lanes<T> splat(T value) {
  if constexpr (sizeof(T) == 8) {
    return each_lane<T>([value](std::size_t) { return value; });
  } else {
    return value - Lanes<T>{};  // Subtracting keeps the sign of a zero.
  }
}

TENSORKIT_INLINE Ints lane_numbers() {
  constexpr std::array<std::int32_t, 16> numbers{0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  Ints lanes;
  std::memcpy(&lanes, numbers.data(), sizeof lanes);
  return lanes;
}

/// `mask ? a : b`. In a template, nvcc fails on that unless the mask's type is dependent too.
template <class Mask, class Vector>
TENSORKIT_INLINE Vector choose(Mask mask, Vector a, Vector b) {
  return mask ? a : b;
}

/// `values` in the first `count` lanes, and `rest` in the others.
template <Register T>
TENSORKIT_INLINE Lanes<T> first_lanes(const Lanes<T>& values, int count, T rest) {
  if constexpr (sizeof(T) == 8) {
    return each_lane<T>(
        [&](std::size_t l) { return static_cast<int>(l) < count ? values[l] : rest; });
  } else {
    return choose(lane_numbers() < count, values, splat(rest));
  }
}

template <class Part, std::size_t First, class Vector, std::size_t... Lane>
TENSORKIT_INLINE Part lanes_from(Vector whole, std::index_sequence<Lane...> /*unused*/) {
  return Part{whole[First + Lane]...};
}

/// The first lane that holds `value`, or `lane_count`.
TENSORKIT_INLINE int find_lane(Ints lanes, std::int32_t value) {
#if defined(EIGEN_VECTORIZE_AVX512)
  const unsigned found = _mm512_cmpeq_epi32_mask((__m512i)lanes, (__m512i)splat(value));
#elif defined(EIGEN_VECTORIZE_AVX)
  const auto found = static_cast<unsigned>(_mm256_movemask_ps((__m256)(lanes == value)));
#elif defined(EIGEN_VECTORIZE_SSE)
  const auto found = static_cast<unsigned>(_mm_movemask_ps((__m128)(lanes == value)));
#else
  unsigned found = 0;
  for (int lane = 0; lane < lane_count; ++lane) found |= (lanes[lane] == value ? 1U : 0U) << lane;
#endif
  return std::countr_zero(found | 1U << lane_count);
}

/// Asks for the memory some way past `from`. Processors stream faster with this help.
TENSORKIT_INLINE void prefetch_ahead(const void* from, std::uintptr_t distance = 2048) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(from) + distance), 0, 2);
}

/// Asks for the element `offset` past `base`, which need not exist, where a processor would not
/// foresee its use.
template <class T>
TENSORKIT_INLINE void prefetch(const T* base, std::int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(
      reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T)));
}

/// Joins all lanes, halves first. `join` takes two vectors of any one width, or two scalars.
template <class T, int Count = lane_count, class Join>
TENSORKIT_INLINE T fold_lanes(const Lanes<T, Count>& lanes, Join join) {
  if constexpr (Count == 2) {
    return join(T{lanes[0]}, T{lanes[1]});
  } else {
    constexpr auto half = std::make_index_sequence<Count / 2>{};
    const auto low = lanes_from<Lanes<T, Count / 2>, 0>(lanes, half);
    const auto high = lanes_from<Lanes<T, Count / 2>, Count / 2>(lanes, half);
    return fold_lanes<T, Count / 2>(join(low, high), join);
  }
}

/// The first `bytes` of a vector. The rest is zero, and its memory is not touched.
template <class Vector>
TENSORKIT_INLINE Vector read_part(const void* from, std::size_t bytes) {
  Vector value{};
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  const std::uint64_t mask = (std::uint64_t{1} << (bytes % 64)) - 1;
  if constexpr (sizeof(Vector) == 64) return (Vector)_mm512_maskz_loadu_epi8(mask, from);
  if constexpr (sizeof(Vector) == 32) return (Vector)_mm256_maskz_loadu_epi8((__mmask32)mask, from);
  if constexpr (sizeof(Vector) == 16) return (Vector)_mm_maskz_loadu_epi8((__mmask16)mask, from);
#elif defined(__AVX2__)
  if constexpr (sizeof(Vector) == 32 && sizeof(value[0]) == 4) {
    const Ints mask = lane_numbers() < static_cast<int>(bytes / 4);
    return (Vector)_mm256_maskload_epi32(static_cast<const int*>(from), (__m256i)mask);
  }
#endif
  std::memcpy(&value, from, bytes);
  return value;
}

template <class Vector>
TENSORKIT_INLINE void write_part(void* to, Vector value, std::size_t bytes) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  const std::uint64_t mask = (std::uint64_t{1} << (bytes % 64)) - 1;
  if constexpr (sizeof(Vector) == 64) return _mm512_mask_storeu_epi8(to, mask, (__m512i)value);
  if constexpr (sizeof(Vector) == 32)
    return _mm256_mask_storeu_epi8(to, (__mmask32)mask, (__m256i)value);
  if constexpr (sizeof(Vector) == 16)
    return _mm_mask_storeu_epi8(to, (__mmask16)mask, (__m128i)value);
#endif
  const Vector copy = value;  // Keeps `value` itself out of memory.
  std::memcpy(to, &copy, bytes);
}

/// Stores without first reading the line into the cache, where the processor can. `to` is aligned.
template <class Vector>
TENSORKIT_INLINE void write_past_cache(void* to, const Vector& value) {
#ifdef __AVX512F__
  if constexpr (sizeof(Vector) == 64)
    return _mm512_stream_si512(static_cast<__m512i*>(to), std::bit_cast<__m512i>(value));
#endif
#ifdef __AVX__
  if constexpr (sizeof(Vector) == 32)
    return _mm256_stream_si256(static_cast<__m256i*>(to), std::bit_cast<__m256i>(value));
#endif
#ifdef __SSE2__
  if constexpr (sizeof(Vector) == 16)
    return _mm_stream_si128(static_cast<__m128i*>(to), std::bit_cast<__m128i>(value));
#endif
  std::memcpy(to, &value, sizeof value);
}

/// Makes `write_past_cache` visible to other threads.
inline void finish_writes_past_cache() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

/// The lanes of T as they lie in memory.
template <Element T>
using Stored = Lanes<std::conditional_t<HalfElement<T>, std::uint16_t, T>>;

template <Element T>
TENSORKIT_INLINE Lanes<Widened<T>> widen(const Stored<T>& stored) {
  if constexpr (Register<T>) {
    return stored;
  } else {
    Words words;
#if defined(EIGEN_VECTORIZE_AVX512)
    if constexpr (std::same_as<T, f16>) return _mm512_cvtph_ps((__m256i)stored);
    if constexpr (sizeof(T) == 2) words = (Words)_mm512_cvtepu16_epi32((__m256i)stored);
    if constexpr (sizeof(T) == 1) words = (Words)_mm512_cvtepu8_epi32((__m128i)stored);
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(__F16C__)
    if constexpr (std::same_as<T, f16>) return _mm256_cvtph_ps((__m128i)stored);
    if constexpr (sizeof(T) == 2) words = (Words)_mm256_cvtepu16_epi32((__m128i)stored);
    if constexpr (sizeof(T) == 1) words = (Words)_mm256_cvtepu8_epi32(_mm_loadu_si64(&stored));
#else
#if defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
    if constexpr (std::same_as<T, f16>) return vcvt_f32_f16((float16x4_t)stored);
#endif
    words = __builtin_convertvector(stored, Words);
#endif
    if constexpr (HalfElement<T>) {
      return T::encoding::template widen<Floats>(words);
    } else {
      return words;
    }
  }
}

template <Element T>
TENSORKIT_INLINE Stored<T> narrow(const Lanes<Widened<T>>& lanes) {
#if defined(EIGEN_VECTORIZE_AVX512)
  if constexpr (std::same_as<T, f16>) return (Stored<T>)_mm512_cvtps_ph(lanes, 0);
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(__F16C__)
  if constexpr (std::same_as<T, f16>) return (Stored<T>)_mm256_cvtps_ph(lanes, 0);
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
  if constexpr (std::same_as<T, f16>) return (Stored<T>)vcvt_f16_f32(lanes);
#endif
  if constexpr (Register<T>) {
    return lanes;
  } else if constexpr (HalfElement<T>) {
    return __builtin_convertvector(T::encoding::template narrow<Words>(lanes), Stored<T>);
  } else {
    return __builtin_convertvector(lanes, Stored<T>);
  }
}

/// `count` elements, widened; further lanes are zero. Needs no alignment.
template <Element T>
TENSORKIT_INLINE Lanes<Widened<T>> load(const T* from, int count = lane_count) {
  Stored<T> stored;
  if (count == lane_count) [[likely]] {
    std::memcpy(&stored, from, sizeof stored);
  } else {
    stored = read_part<Stored<T>>(from, static_cast<std::size_t>(count) * sizeof(T));
  }
  return widen<T>(stored);
}

/// Stores the first `count` lanes as they are.
template <class Vector>
TENSORKIT_INLINE void store_lanes(void* to, const Vector& lanes, int count,
                                  bool past_cache = false) {
  if (count != lane_count) [[unlikely]] {
    write_part(to, lanes, static_cast<std::size_t>(count) * sizeof lanes[0]);
  } else if (past_cache) {
    write_past_cache(to, lanes);
  } else {
    std::memcpy(to, &lanes, sizeof lanes);
  }
}

/// Rounds the first `count` lanes to T and stores them.
template <Element T>
TENSORKIT_INLINE void store(T* to, const Lanes<Widened<T>>& lanes, int count = lane_count,
                            bool past_cache = false) {
  store_lanes(to, narrow<T>(lanes), count, past_cache);
}

}  // namespace tensorkit::cpu

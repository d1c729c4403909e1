#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/expr/scalar_ops.hpp"
#include "tensorkit/gpu/geometry.hpp"

// Packs of four elements, between memory and registers. A dense pack is one aligned vector. Any
// other has its lanes a stride apart, and only the first `lanes` of them exist.

namespace tensorkit::cuda {

inline constexpr int pack_size = gpu::pack_size;

/// std::array, whose members device code cannot call.
template <class T, std::size_t Size>
struct Array {
  T items[Size > 0 ? Size : 1];

  template <std::integral Index>
  __host__ __device__ T& operator[](Index index) {
    return items[index];
  }
  template <std::integral Index>
  __host__ __device__ const T& operator[](Index index) const {
    return items[index];
  }
};

template <class T>
using Pack = Array<T, pack_size>;

/// The pack whose lane l is `fn(l)`.
template <class Fn>
__device__ __forceinline__ auto make_pack(Fn fn) {
  return Pack<decltype(fn(0))>{{fn(0), fn(1), fn(2), fn(3)}};
}

/// The unsigned integer as wide as T.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) <= 2,
                                  std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

template <Element T>
__device__ __forceinline__ Widened<T> widen(BitsOf<T> bits) {
  if constexpr (std::same_as<T, f16>) {
    return __half2float(__ushort_as_half(bits));
  } else if constexpr (std::same_as<T, bf16>) {
    return __uint_as_float(std::uint32_t{bits} << 16U);
  } else {
    return detail::bits_as<Widened<T>>(BitsOf<Widened<T>>{bits});
  }
}

template <Element T>
__device__ __forceinline__ BitsOf<T> narrow(Widened<T> value) {
  if constexpr (std::same_as<T, f16>) {
    return __half_as_ushort(__float2half_rn(value));
  } else if constexpr (std::same_as<T, bf16>) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  } else {
    return static_cast<BitsOf<T>>(detail::bits_as<BitsOf<Widened<T>>>(value));
  }
}

/// Two values rounded by one instruction.
template <HalfElement T>
__device__ __forceinline__ std::uint32_t narrow_pair(float low, float high) {
  if constexpr (std::same_as<T, f16>) {
    return detail::bits_as<std::uint32_t>(__floats2half2_rn(low, high));
  } else {
    return detail::bits_as<std::uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

/// The elements at an address in global memory.
template <Element T>
__device__ __forceinline__ BitsOf<T>* elements_at(std::uint64_t address) {
  return static_cast<BitsOf<T>*>(__cvta_global_to_generic(address));
}

/// A pack as it was loaded. Nothing touches its words before `unpack`, so a thread can start many
/// loads before it waits for one.
template <Element T, bool Dense>
struct RawPack;

template <Element T>
struct alignas(sizeof(T) < 4 ? pack_size * sizeof(T) : 16) RawPack<T, true> {
  using Word = BitsOf<Widened<T>>;
  static constexpr int per_word = sizeof(Word) / sizeof(T);

  Word words[pack_size / per_word];

  __device__ static RawPack load(const BitsOf<T>* first, std::int64_t /*stride*/, int /*lanes*/) {
    return *reinterpret_cast<const RawPack*>(first);
  }

  __device__ Pack<Widened<T>> unpack() const {
    return make_pack([this](int lane) {
      const Word word = words[lane / per_word];
      if constexpr (std::same_as<T, bf16>) {
        return __uint_as_float(lane % 2 == 0 ? word << 16U : word & 0xFFFF0000U);
      } else {
        return widen<T>(static_cast<BitsOf<T>>(word >> (lane % per_word * sizeof(T) * 8)));
      }
    });
  }
};

template <Element T>
struct RawPack<T, false> {
  using Word = BitsOf<Widened<T>>;

  Pack<Word> words;

  template <std::integral Stride>
  __device__ static RawPack load(const BitsOf<T>* first, Stride stride, int lanes) {
    return {make_pack([&](int lane) -> Word { return lane < lanes ? first[lane * stride] : 0; })};
  }

  __device__ Pack<Widened<T>> unpack() const {
    return make_pack([this](int lane) { return widen<T>(static_cast<BitsOf<T>>(words[lane])); });
  }
};

template <Element T, bool Dense, std::integral Stride>
__device__ __forceinline__ void store_pack(BitsOf<T>* first, [[maybe_unused]] Stride stride,
                                           [[maybe_unused]] int lanes,
                                           const Pack<Widened<T>>& values) {
  if constexpr (Dense) {
    using Raw = RawPack<T, true>;
    Raw raw{};
    if constexpr (HalfElement<T>) {
      raw = {{narrow_pair<T>(values[0], values[1]), narrow_pair<T>(values[2], values[3])}};
    } else {
#pragma unroll
      for (int lane = 0; lane < pack_size; ++lane) {
        const typename Raw::Word bits = narrow<T>(values[lane]);
        raw.words[lane / Raw::per_word] |= bits << (lane % Raw::per_word * sizeof(T) * 8);
      }
    }
    *reinterpret_cast<Raw*>(first) = raw;
  } else {
#pragma unroll
    for (int lane = 0; lane < pack_size; ++lane) {
      if (lane < lanes) first[lane * stride] = narrow<T>(values[lane]);
    }
  }
}

/// How `width` columns form packs. Interleaved, pack p holds columns p, p + packs, p + 2 * packs
/// and p + 3 * packs, so that neighbouring threads touch neighbouring elements lane by lane.
template <std::integral Index>
struct Packing {
  Packing() = default;
  __host__ __device__ Packing(Index columns, bool interleaved)
      : width(columns),
        packs((columns + pack_size - 1) / pack_size),
        pack_step(interleaved ? 1 : pack_size),
        lane_step(interleaved ? packs : 1) {}

  __device__ int lanes(Index pack) const {
    const Index left = width - pack * pack_step;
    return 1 + (left > lane_step) + (left > 2 * lane_step) + (left > 3 * lane_step);
  }

  Index width;
  Index packs;
  Index pack_step;
  Index lane_step;
};

}  // namespace tensorkit::cuda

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

// Packs of four elements, between memory and registers. A dense pack is one aligned vector; any
// other moves lane by lane, and may lack some. `where(lane)` gives the pointer to a lane.

namespace tensorkit::cuda {

inline constexpr int pack_size = gpu::pack_size;

/// std::array, whose members device code cannot call.
template <class T, std::size_t Size>
struct Array {
  T items[Size > 0 ? Size : 1];

  template <std::integral Index>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE T& operator[](Index index) {
    return items[index];
  }
  template <std::integral Index>
  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE const T& operator[](Index index) const {
    return items[index];
  }
};

template <class T>
using Pack = Array<T, pack_size>;

/// Which lanes of a pack exist.
using Mask = Pack<bool>;

/// The pack whose lane l is `fn(l)`.
template <class Fn>
TENSORKIT_DEVICE auto make_pack(Fn fn) {
  return Pack<decltype(fn(0))>{{fn(0), fn(1), fn(2), fn(3)}};
}

TENSORKIT_DEVICE Mask first_lanes(int count) {
  return make_pack([count](int lane) { return lane < count; });
}

/// The unsigned integer as wide as T.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) <= 2,
                                  std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

template <Element T>
TENSORKIT_DEVICE Widened<T> widen(BitsOf<T> bits) {
  if constexpr (std::same_as<T, f16>) {
    return __half2float(__ushort_as_half(bits));
  } else if constexpr (std::same_as<T, bf16>) {
    return __uint_as_float(std::uint32_t{bits} << 16U);
  } else {
    return detail::bits_as<Widened<T>>(BitsOf<Widened<T>>{bits});
  }
}

template <Element T>
TENSORKIT_DEVICE BitsOf<T> narrow(Widened<T> value) {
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
TENSORKIT_DEVICE std::uint32_t narrow_pair(float low, float high) {
  if constexpr (std::same_as<T, f16>) {
    return detail::bits_as<std::uint32_t>(__floats2half2_rn(low, high));
  } else {
    return detail::bits_as<std::uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

/// The elements at an address in global memory.
template <Element T>
TENSORKIT_DEVICE BitsOf<T>* elements_at(std::uint64_t address) {
  // Not __cvta_global_to_generic, on which nvcc 13's inference of address spaces may never end.
  return reinterpret_cast<BitsOf<T>*>(address);
}

/// A pack as it was loaded. Nothing touches its words before `unpack`, so a thread can start many
/// loads before it waits for one.
template <Element T, bool Dense>
struct RawPack;

template <Element T>
struct alignas(sizeof(T) < 4 ? pack_size * sizeof(T) : 16) RawPack<T, true> {
  using Word = BitsOf<Widened<T>>;
  static constexpr int per_word = sizeof(Word) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  Word words[pack_size / per_word];

  template <class Where>
  TENSORKIT_DEVICE static RawPack load(Where where) {
    return *reinterpret_cast<const RawPack*>(where(0));
  }

  /// From the bits of its elements.
  TENSORKIT_DEVICE static RawPack of(const Pack<Word>& elements) {
    RawPack raw{};
#pragma unroll
    for (int lane = 0; lane < pack_size; ++lane) {
      raw.words[lane / per_word] |= elements[lane] << (lane % per_word * sizeof(T) * 8);
    }
    return raw;
  }

  TENSORKIT_DEVICE Pack<Widened<T>> unpack() const {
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

  /// Missing lanes too must point to something readable: the compiler waits for a load under a
  /// condition at once.
  template <class Where>
  TENSORKIT_DEVICE static RawPack load(Where where) {
    return {make_pack([&](int lane) -> Word { return *where(lane); })};
  }

  TENSORKIT_DEVICE Pack<Widened<T>> unpack() const {
    return make_pack([this](int lane) { return widen<T>(static_cast<BitsOf<T>>(words[lane])); });
  }
};

template <Element T, bool Dense, class Where>
TENSORKIT_DEVICE void store_pack(Where where, [[maybe_unused]] const Mask& present,
                                 const Pack<Widened<T>>& values) {
  if constexpr (Dense) {
    using Raw = RawPack<T, true>;
    Raw raw{};
    if constexpr (HalfElement<T>) {
      raw = {{narrow_pair<T>(values[0], values[1]), narrow_pair<T>(values[2], values[3])}};
    } else {
      raw = Raw::of(
          make_pack([&](int lane) -> typename Raw::Word { return narrow<T>(values[lane]); }));
    }
    *reinterpret_cast<Raw*>(where(0)) = raw;
  } else {
#pragma unroll
    for (int lane = 0; lane < pack_size; ++lane) {
      if (present[lane]) *where(lane) = narrow<T>(values[lane]);
    }
  }
}

}  // namespace tensorkit::cuda

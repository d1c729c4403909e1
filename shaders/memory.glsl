// Loads and stores of every element type, by device address. Include it before any declaration.
#ifndef MEMORY_GLSL
#define MEMORY_GLSL

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#ifdef NARROW_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
// The host picks this variant only where the device has these too.
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif

// DType, in core/dtype.hpp.
const uint F32 = 0, I32 = 1, U32 = 2, I64 = 3, F16 = 4, BF16 = 5, U8 = 6;

uint size_of(uint type) { return type == I64 ? 8 : type == U8 ? 1 : type >= F16 ? 2 : 4; }

// The low word first. 64-bit integers are an optional feature.
#define Address uvec2

Address advance(Address base, uint bytes) {
  uint carry;
  const uint low = uaddCarry(base.x, bytes, carry);
  return Address(low, base.y + carry);
}

layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint bits; };
layout(buffer_reference, buffer_reference_align = 8) buffer Word2 { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) buffer Word4 { uvec4 bits; };
// Indexing lets a driver fold constant offsets into its instructions, which `advance` does not.
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Words2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Words4 { uvec4 at[]; };

#ifdef NARROW_STORAGE
layout(buffer_reference, buffer_reference_align = 2) buffer Shorts { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 1) buffer Byte { uint8_t bits; };

uint load_narrow(Address base, uint index, uint size) {
  if (size == 2) return uint(Shorts(base).at[index]);
  return uint(Byte(advance(base, index)).bits);
}

void store_narrow(Address base, uint index, uint size, uint bits) {
  if (size == 2) Shorts(base).at[index] = uint16_t(bits);
  else Byte(advance(base, index)).bits = uint8_t(bits);
}
#else
uint load_narrow(Address base, uint index, uint size) {
  const Address at = advance(base, index * size);
  return bitfieldExtract(Word(Address(at.x & ~3u, at.y)).bits, int(at.x & 3) * 8, int(size) * 8);
}

// Other threads may be writing the rest of the word, so this flips its own bits alone.
void store_narrow(Address base, uint index, uint size, uint bits) {
  const Address at = advance(base, index * size);
  const uint changed = (load_narrow(at, 0, size) ^ bits) & ((1u << size * 8) - 1);
  atomicXor(Word(Address(at.x & ~3u, at.y)).bits, changed << (at.x & 3) * 8);
}
#endif

uint load_narrow(Address at, uint size) { return load_narrow(at, 0, size); }
void store_narrow(Address at, uint size, uint bits) { store_narrow(at, 0, size, bits); }

// Rounds to nearest, ties to even, which packHalf2x16 does not promise.
uvec4 narrow_f16(uvec4 bits) {
  const uvec4 magnitude = bits & 0x7FFFFFFFu;
  // Adding 0.5 aligns a subnormal's digits with the low end of the mantissa, and rounds them.
  const uvec4 subnormal = floatBitsToUint(uintBitsToFloat(magnitude) + 0.5) - 0x3F000000u;
  const uvec4 normal = (magnitude - 0x38000000u + 0xFFFu + (magnitude >> 13 & 1u)) >> 13;
  uvec4 result = mix(min(normal, 0x7C00u), subnormal, lessThan(magnitude, uvec4(0x38800000u)));
  result = mix(result, uvec4(0x7E00u), greaterThan(magnitude, uvec4(0x7F800000u)));
  return result | (bits >> 16 & 0x8000u);
}

// The result is in the upper half of each word.
uvec4 round_bf16(uvec4 bits) {
  const uvec4 rounded = bits + 0x7FFFu + (bits >> 16 & 1u);
  return mix(rounded, uvec4(0x7FC00000u), greaterThan(bits << 1, uvec4(0xFF000000u)));
}

// From four stored elements, one a word, to the bits of their register type.
uvec4 widen(uvec4 stored, uint type) {
  if (type == BF16) return stored << 16;
  if (type != F16) return stored;
  return floatBitsToUint(vec4(unpackHalf2x16(stored.x).x, unpackHalf2x16(stored.y).x,
                              unpackHalf2x16(stored.z).x, unpackHalf2x16(stored.w).x));
}

uvec4 narrow(uvec4 bits, uint type) {
  if (type == BF16) return round_bf16(bits) >> 16;
  if (type == F16) return narrow_f16(bits);
  return type == U8 ? bits & 0xFFu : bits;
}

// Element `index` from `base` on, as stored. Only an i64 has a second word.
uvec2 load_stored(Address base, uint index, uint type) {
  if (type == I64) return Words2(base).at[index];
  if (size_of(type) == 4) return uvec2(Words(base).at[index], 0);
  return uvec2(load_narrow(base, index, size_of(type)), 0);
}

void store_stored(Address base, uint index, uint type, uvec2 bits) {
  if (type == I64) Words2(base).at[index] = bits;
  else if (size_of(type) == 4) Words(base).at[index] = bits.x;
  else store_narrow(base, index, size_of(type), bits.x);
}

uvec2 load_stored(Address at, uint type) { return load_stored(at, 0, type); }

// Element `index` from `base` on, of a float type.
float load_real(Address base, uint index, uint type) {
  const uint stored = load_stored(base, index, type).x;
  return uintBitsToFloat(widen(uvec4(stored), type).x);
}

void store_real(Address base, uint index, uint type, float value) {
  const uint stored = narrow(uvec4(floatBitsToUint(value)), type).x;
  store_stored(base, index, type, uvec2(stored, 0));
}

// A pack is four neighbouring elements, aligned to their size together. This is one as stored, in
// as many words as it takes. Not for i64.
uvec4 load_pack(Address base, uint index, uint type) {
  if (size_of(type) == 4) return Words4(base).at[index];
  if (size_of(type) == 2) return uvec4(Words2(base).at[index], 0, 0);
  return uvec4(Words(base).at[index], 0, 0, 0);
}

uvec4 load_pack(Address at, uint type) { return load_pack(at, 0, type); }

// From a pack as stored to the bits of four registers.
uvec4 unpack(uvec4 pack, uint type) {
  if (type == BF16)
    return uvec4(pack.x << 16, pack.x & 0xFFFF0000u, pack.y << 16, pack.y & 0xFFFF0000u);
  if (type == F16) return floatBitsToUint(vec4(unpackHalf2x16(pack.x), unpackHalf2x16(pack.y)));
  if (type == U8) return pack.xxxx >> uvec4(0, 8, 16, 24) & 0xFFu;
  return pack;
}

// Rounds the bits of four registers, and stores them as a pack. Not for i64.
void store_pack(Address base, uint index, uint type, uvec4 bits) {
  const uvec4 stored = narrow(bits, type);
  if (size_of(type) == 4) Words4(base).at[index] = stored;
  else if (size_of(type) == 2) Words2(base).at[index] = stored.xz | stored.yw << 16;
  else Words(base).at[index] = stored.x | stored.y << 8 | stored.z << 16 | stored.w << 24;
}

void store_pack(Address at, uint type, uvec4 bits) { store_pack(at, 0, type, bits); }

#endif

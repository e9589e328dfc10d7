// All that differs between instruction sets. setup.py compiles the kernels once for each set.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
// The compiler keeps an array in registers only once every loop over it is unrolled.
#define UNROLLED _Pragma("GCC unroll 32")

namespace cpuserve {

// A kernel keeps the sums of so many rows, by COLUMNS vectors of outputs, in registers.
#if defined(__AVX512F__)
constexpr int LANES = 16, COLUMNS = 2, FLOAT_ROWS = 8, BYTE_ROWS = 8, NIBBLE_ROWS = 8;
#define X86(name) _mm512_##name
using Register = __m512i;
#elif defined(__AVX2__)
constexpr int LANES = 8, COLUMNS = 2, FLOAT_ROWS = 6, BYTE_ROWS = 4, NIBBLE_ROWS = 4;
#define X86(name) _mm256_##name
using Register = __m256i;
#else
constexpr int LANES = 4, COLUMNS = 4, FLOAT_ROWS = 6, BYTE_ROWS = 6, NIBBLE_ROWS = 4;
#endif
// The outputs whose weights lie together.
constexpr int PANEL = LANES * COLUMNS;
constexpr int CACHE_LINE = 64;

template <typename Element, int COUNT = LANES>
using Vector [[gnu::vector_size(COUNT * sizeof(Element))]] = Element;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;
using Bytes = Vector<uint8_t, 4 * LANES>;

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};
// With four bits of exponent. widen() gives 1/256 of its value.
enum class Float8 : uint8_t {};

template <typename Value>
INLINE Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename Value>
INLINE void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

INLINE Floats all(float value) { return value - Floats{}; }
INLINE Floats as_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats widen(const float* from) { return load<Floats>(from); }
INLINE void narrow(float* to, Floats values) { store(to, values); }

#ifdef __x86_64__
using Halves = Vector<long long, LANES / 4>;

INLINE __m128i lane_bytes(const void* from) {
  return LANES == 16 ? load<__m128i>(from) : _mm_loadl_epi64(static_cast<const __m128i*>(from));
}

INLINE Floats larger(Floats one, Floats other) { return X86(max_ps)(one, other); }
INLINE Floats smaller(Floats one, Floats other) { return X86(min_ps)(one, other); }
INLINE Ints rounded(Floats values) { return Ints(X86(cvtps_epi32)(values)); }
INLINE Ints widen(const uint8_t* from) { return Ints(X86(cvtepu8_epi32)(lane_bytes(from))); }
INLINE Floats widen(const BFloat16* from) { return Floats(Words(X86(cvtepu16_epi32)(load<Halves>(from))) << 16); }
INLINE Floats widen(const Half* from) { return X86(cvtph_ps)(load<Halves>(from)); }
INLINE void narrow(Half* to, Floats values) { store(to, X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT)); }

INLINE Vector<int16_t> sign_extended(const void* from) {
#ifdef __AVX512F__
  return Vector<int16_t>(_mm256_cvtepi8_epi16(lane_bytes(from)));
#else
  return Vector<int16_t>(_mm_cvtepi8_epi16(lane_bytes(from)));
#endif
}

// The table has 16 entries, repeated to fill the vector.
INLINE Bytes look_up(Bytes table, Bytes places) { return Bytes(X86(shuffle_epi8)(Register(table), Register(places))); }
#else
INLINE Floats larger(Floats one, Floats other) { return vmaxq_f32(one, other); }
INLINE Floats smaller(Floats one, Floats other) { return vminq_f32(one, other); }
INLINE Ints rounded(Floats values) { return vcvtnq_s32_f32(values); }
INLINE uint8x8_t lane_bytes(const void* from) { return vcreate_u8(load<uint32_t>(from)); }
INLINE Ints widen(const uint8_t* from) { return Ints(vmovl_u16(vget_low_u16(vmovl_u8(lane_bytes(from))))); }
INLINE Floats widen(const BFloat16* from) { return Floats(vshll_n_u16(load<uint16x4_t>(from), 16)); }
INLINE Floats widen(const Half* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE void narrow(Half* to, Floats values) { store(to, vcvt_f16_f32(values)); }
INLINE Vector<int16_t> sign_extended(const void* from) { return vget_low_s16(vmovl_s8(int8x8_t(lane_bytes(from)))); }
INLINE Bytes look_up(Bytes table, Bytes places) { return vqtbl1q_u8(table, places); }
#endif

// Its bits move to their places in a Half, which keeps even the smallest values exact.
INLINE Floats widen(const Float8* from) {
  const auto halves = Vector<uint16_t>(sign_extended(from)) << 7 & 0xBF80;
  return widen(reinterpret_cast<const Half*>(&halves));
}

INLINE void narrow(BFloat16* to, Floats values) {
  const Words bits = Words(values), nearest = values == values ? bits + 0x7FFF + (bits >> 16 & 1) : bits;
  store(to, __builtin_convertvector(nearest >> 16, Vector<uint16_t>));
}

#if defined(__x86_64__) && !defined(__AVX512VNNI__)
constexpr bool IN_16_BITS = true;
#else
constexpr bool IN_16_BITS = false;
#endif

// Sums of the products of four weights and four inputs, in each lane. Inputs have a sign. Weights have none on x86-64
// and one on Arm, so those of up to 127 suit both, and BYTE_ZERO is added to any others.
//
// If IN_16_BITS, each two products must fit that many. If SHORT, so must the sum of 16, which saves an instruction.
//
// The sums are updated in assembly. Left to itself, GCC reorders the steps until it runs out of registers.
template <bool SHORT>
INLINE Ints add_dots(Ints sums, Bytes weights, Ints inputs) {
#if defined(__AVX512VNNI__)
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
#elif defined(__x86_64__)
  const Register pairs = X86(maddubs_epi16)(Register(weights), Register(inputs));
  if (SHORT) asm volatile("vpaddw %1, %0, %0" : "+v"(sums) : "v"(pairs));
  else asm volatile("vpaddd %1, %0, %0" : "+v"(sums) : "v"(X86(madd_epi16)(pairs, X86(set1_epi16)(1))));
#else
  sums = vdotq_s32(sums, int8x16_t(weights), int8x16_t(inputs));
#endif
  return sums;
}

template <bool SHORT>
INLINE Ints dots_times(Ints sums, int16_t factor) {
#ifdef __x86_64__
  if (SHORT && IN_16_BITS) return Ints(X86(madd_epi16)(Register(sums), X86(set1_epi16)(factor)));
#endif
  return sums * factor;
}

INLINE Floats add_product(Floats sums, Floats one, Floats other) {
#ifdef __x86_64__
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(one), "v"(other));
  return sums;
#else
  return sums + one * other;
#endif
}

#ifdef __x86_64__
constexpr int BYTE_ZERO = 128;
#else
constexpr int BYTE_ZERO = 0;
#endif

INLINE Ints lane_numbers() {
  static constexpr int32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(NUMBERS);
}

// Each lane changes places with the one that is this far from it.
template <int DISTANCE, typename Values>
INLINE Values swapped(Values values) {
  return __builtin_shuffle(values, lane_numbers() ^ DISTANCE);
}

template <int DISTANCE = LANES / 2, typename Values, typename Join>
INLINE auto reduce(Values values, Join join) {
  if constexpr (DISTANCE) return reduce<DISTANCE / 2>(join(values, swapped<DISTANCE>(values)), join);
  else return values[0];
}

template <typename Values>
INLINE auto sum_of(Values values) {
  return reduce(values, [](Values one, Values other) { return one + other; });
}

// To within 4 parts in a million. It gives exactly 0 from -127 down.
INLINE Floats power_of_two(Floats exponent) {
  exponent = smaller(all(127), larger(all(-127), exponent));
  const Ints whole = rounded(exponent);
  const Floats rest = exponent - as_floats(whole);
  const Floats near = 1 + rest * (0.69312420f + rest * (0.24022349f + rest * (0.05590643f + rest * 0.00967101f)));
  return near * Floats((whole + 127) << 23);
}

constexpr float LOG2_E = 1.44269504f;

INLINE Floats sigmoid(Floats values) { return 1 / (1 + power_of_two(-LOG2_E * values)); }

// The hyperbolic tangent, stretched so that it tends to that limit.
INLINE Floats softly_limited(Floats values, float limit) { return limit * (2 * sigmoid(values * (2 / limit)) - 1); }

}  // namespace cpuserve

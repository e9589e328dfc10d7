// Turns floats into whole numbers: the inputs of each product, and the weights of a checkpoint that has 16 bits.
#pragma once

#include <cfloat>
#include <cmath>
#include <numeric>

#include "formats.h"

namespace cpuserve {

constexpr int64_t WIDEST_ROTATION = 2048;

template <int DISTANCE = 1>
INLINE Floats rotated_lanes(Floats values) {
  if constexpr (DISTANCE == LANES) return values;
  else
    return rotated_lanes<2 * DISTANCE>(swapped<DISTANCE>(values) +
                                       (lane_numbers() & DISTANCE ? all(-1) : all(1)) * values);
}

// Multiplies a row by its factors, and mixes it by a Hadamard rotation.
inline void rotate(float* row, const float* factors, int64_t length) {
  const int64_t width = std::gcd(length, WIDEST_ROTATION);
  const float shrink = 1 / std::sqrt(float(width));
  for (int64_t place = 0; place < length; place += LANES)
    store(row + place, rotated_lanes(widen(row + place) * widen(factors + place) * shrink));
  for (int64_t half = LANES; half < width; half *= 2) {
    for (int64_t pair = 0; pair < length / 2; pair += LANES) {
      float* first = row + pair + (pair & -half);
      const Floats one = widen(first), other = widen(first + half);
      store(first, one + other);
      store(first + half, one - other);
    }
  }
}

// Never 0. The bits of magnitudes sort as the magnitudes do, and this way a NaN is not passed over.
INLINE float largest_magnitude(const float* values, int64_t count) {
  const auto higher = [](Ints one, Ints other) { return one > other ? one : other; };
  Ints bits = Ints(all(1e-30f));
  for (int64_t place = 0; place < count; place += LANES) bits = higher(bits, load<Ints>(values + place) & INT32_MAX);
  return std::bit_cast<float>(reduce(bits, higher));
}

// It comes before each span of rounded inputs.
struct SpanHeader {
  float scale;
  // What takes the weights' zero off: the sum of the inputs, or if the format has one zero, where its sums start.
  union {
    float total;
    int32_t start;
  };
};

// Each token has its own scales, so that its result does not depend on the others in the batch.
template <typename Format>
INLINE void round_span(const float* values, int64_t count, uint8_t* to) {
  const float largest = largest_magnitude(values, count), stretch = Format::INPUT_LEVELS / largest;
  int8_t* levels = reinterpret_cast<int8_t*>(to + sizeof(SpanHeader));
  Ints total{};
  for (int64_t block = 0; block < count; block += BLOCK) {
    alignas(CACHE_LINE) int32_t parts[2][BLOCK];
    for (int place = 0; place < BLOCK; place += LANES) {
      const Floats exact = widen(values + block + place) * stretch;
      const Ints coarse = rounded(exact), fine = rounded((exact - as_floats(coarse)) * FINE_STEPS);
      store(parts[0] + place, coarse);
      if (Format::PARTS == 2) store(parts[1] + place, fine);
      total += Format::PARTS == 2 ? coarse * FINE_STEPS + fine : coarse;
    }
    for (int part = 0; part < Format::PARTS; ++part, levels += BLOCK) {
      Vector<int8_t, 16> bytes[BLOCK / 16];
      for (int place = 0; place < BLOCK; ++place) reinterpret_cast<int8_t*>(bytes)[place] = parts[part][place];
      // Of each eight, the even ones come first.
      constexpr Vector<int8_t, 16> ORDER{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
      for (auto& some : bytes) some = Format::BITS == 4 ? __builtin_shuffle(some, ORDER) : some;
      std::memcpy(levels, bytes, BLOCK);
    }
  }
  const float scale = largest * (SCALE_FACTOR<Format> / Format::INPUT_LEVELS / (Format::PARTS == 2 ? FINE_STEPS : 1));
  SpanHeader header{scale, {float(sum_of(total))}};
  if constexpr (!Format::HAS_ZEROS) header.start = -Format::ZERO * sum_of(total);
  if constexpr (!Format::HAS_ZEROS && IN_16_BITS && Format::BITS == 4) {
    // The last four of each eight inputs meet in a lane's upper half. A sum may wrap round on its way, but ends in
    // range.
    const int32_t upper = -Format::ZERO * sum_of(lane_numbers() & 4 ? total : 0);
    header.start = uint16_t(header.start - upper) | uint32_t(upper) << 16;
  }
  store(to, header);
}

inline void round_to_int8(const float* row, int64_t length, int8_t* numbers, float* scale) {
  *scale = largest_magnitude(row, length) / INT8_MAX;
  const float stretch = 1 / *scale;
  for (int64_t place = 0; place < length; ++place) numbers[place] = int32_t(std::nearbyint(row[place] * stretch));
}

// The place in the table that is nearest to each value, and the level there.
INLINE std::pair<Ints, Floats> nearest_levels(Floats values) {
  constexpr auto& TABLE = RotatedInt4::TABLE;
  Ints places{};
  Floats levels = all(TABLE[0]);
  UNROLLED for (int place = 1; place < 16; ++place) {
    const Ints is_past = values > (TABLE[place - 1] + TABLE[place]) / 2.0f;
    places -= is_past;
    levels = is_past ? all(TABLE[place]) : levels;
  }
  return {places, levels};
}

// It tries scales that put the block's extreme near either end of the table, and keeps the one with the least error.
inline void round_to_int4(const float* block, uint8_t* numbers, float* scale) {
  const float largest = largest_magnitude(block, BLOCK);
  const float extreme = std::count(block, block + BLOCK, largest) ? largest : -largest;
  float best = -1, best_stretch = 0;
  *scale = largest;
  for (const float end : {RotatedInt4::TABLE.front(), RotatedInt4::TABLE.back()}) {
    for (const float factor : {0.88f, 0.94f, 1.0f, 1.06f, 1.13f}) {
      const float stretch = end * factor / extreme;
      Floats products{}, squares{};
      for (int place = 0; place < BLOCK; place += LANES) {
        const Floats values = widen(block + place), levels = nearest_levels(values * stretch).second;
        products += levels * values;
        squares += levels * levels;
      }
      const float product = sum_of(products), fitted = product / std::max(1.0f, sum_of(squares));
      if (product * fitted > best) best = product * fitted, best_stretch = stretch, *scale = fitted;
    }
  }
  for (int place = 0; place < BLOCK; place += LANES) {
    const Ints places = nearest_levels(widen(block + place) * best_stretch).first;
    for (int lane = 0; lane < LANES; lane += 2) *numbers++ = places[lane] | places[lane + 1] << 4;
  }
}

}  // namespace cpuserve

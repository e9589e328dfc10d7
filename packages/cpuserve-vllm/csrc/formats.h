// The forms in which weights are held. A weight's value is (its number - a zero) * a scale, and each output has a scale
// for each group of inputs.
//
// Weights lie in panels of PANEL outputs, which take turns: with one float each, or else with 32 bits of whole numbers.
// Those are multiplied by inputs that are rounded to whole numbers too, with a scale for each SPAN of them. One byte
// for each input triples the error that bfloat16 makes in a model's answers, if all layers do so. So the inputs of
// published whole numbers are rounded in two PARTS, which hold 14 bits or more together. MXFP4 is for experts alone,
// and has one.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "vectors.h"

namespace cpuserve {

// Rows are padded to a multiple of this many inputs.
constexpr int BLOCK = 32;
// What is left of an input after its first part is counted in so many steps.
constexpr int FINE_STEPS = 128;

template <typename Element>
struct FloatFormat {
  using Weight = Element;
  using Scale = float;
  static constexpr int BITS = 8 * sizeof(Element), TOKENS = FLOAT_ROWS, PARTS = 0, SPAN = 512;
  static constexpr bool HAS_ZEROS = false, ROTATED = false;
};

template <int PARTS_>
struct ByteFormat {
  using Scale = float;
  static constexpr int BITS = 8, PARTS = PARTS_, TOKENS = BYTE_ROWS / PARTS, SPAN = 128, ZERO = BYTE_ZERO;
  // AVX2's instruction overflows with larger inputs. Other CPUs get the same, so that a fleet answers alike.
  static constexpr int INPUT_LEVELS = 63;
  static constexpr bool HAS_ZEROS = false, ROTATED = PARTS == 1;
};

// The low half of each byte holds an even input's weight, as in published checkpoints. No weight's number is further
// from ZERO than LARGEST.
template <int PARTS_, int LARGEST>
struct NibbleFormat {
  using Scale = Half;
  static constexpr int BITS = 4, PARTS = PARTS_, TOKENS = NIBBLE_ROWS / PARTS, SPAN = BLOCK, ZERO = 0;
  // The most for which a span's sums fit add_dots<SHORT>.
  static constexpr int INPUT_LEVELS = std::min(127, INT16_MAX / LARGEST / (SPAN / 2));
  static constexpr bool HAS_ZEROS = false, ROTATED = false;
};

// AWQ, GPTQ and W4A16.
struct Int4 : NibbleFormat<2, 15> {
  static constexpr bool HAS_ZEROS = true;
};

// A scale that is a power of two, as the exponent of a float32.
enum class Exponent : uint8_t {};

// The table has twice each value, to make it whole.
struct Mxfp4 : NibbleFormat<1, 12> {
  using Scale = Exponent;
  static constexpr int ZERO = 12;
  static constexpr std::array<int, 16> TABLE{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
};

// Rotated weights follow a bell curve. A search found these levels to round such weights best, within their range.
struct RotatedInt4 : NibbleFormat<1, 23> {
  static constexpr bool ROTATED = true;
  static constexpr int ZERO = 23;
  static constexpr std::array<int, 16> TABLE{-23, -19, -15, -12, -9, -6, -4, -2, 0, 2, 4, 6, 8, 11, 15, 20};
};

INLINE Floats widen(const Exponent* from) { return Floats(widen(reinterpret_cast<const uint8_t*>(from)) << 23); }

// What a stored scale is multiplied by. Halves are stored larger, since they would blur the smallest scales.
template <typename Format>
constexpr float SCALE_FACTOR = std::is_same_v<typename Format::Scale, Half>       ? 1.0f / 1024
                               : std::is_same_v<typename Format::Scale, Exponent> ? 0.5f
                                                                                  : 1;

// In the order of Format in matrix.py.
template <typename Use>
auto with_format(int64_t number, Use use) {
  switch (number) {
    case 0: return use(FloatFormat<Half>{});
    case 1: return use(FloatFormat<Float8>{});
    case 2: return use(ByteFormat<2>{});
    case 3: return use(Int4{});
    case 4: return use(Mxfp4{});
    case 5: return use(ByteFormat<1>{});
    case 6: return use(RotatedInt4{});
  }
  throw std::invalid_argument("there is no such format");
}

// One matrix for each expert, or a single one.
template <typename Format>
struct Matrix {
  int64_t inputs, outputs;
  // A group has 2 to this power inputs. It may be longer than a row.
  int group_bits;
  const uint8_t* weights = nullptr;
  const typename Format::Scale* scales = nullptr;
  const uint8_t* zeros = nullptr;
  // A factor for each input of a rotated matrix. Experts may share one set.
  const float* balance = nullptr;
  int64_t balance_stride = 0;
  const float* bias = nullptr;

  int64_t padded = (inputs + BLOCK - 1) / BLOCK * BLOCK, panels = (outputs + PANEL - 1) / PANEL;
  int64_t groups = ((padded - 1) >> group_bits) + 1, panel_bytes = padded * PANEL * Format::BITS / 8;
  int64_t span = std::min<int64_t>(Format::SPAN, int64_t(1) << group_bits);
};

}  // namespace cpuserve

// The innermost loops: a few tokens by one panel of weights, which are unpacked in registers.
#pragma once

#include <utility>

#include "jobs.h"
#include "rounding.h"

namespace cpuserve {

// Asks for memory bit by bit while other memory is multiplied, since a CPU drops requests that come all at once.
struct Prefetch {
  const uint8_t* next;
  int64_t step;

  template <int TIMES>
  INLINE void advance() {
    UNROLLED for (int time = 0; time < TIMES; ++time, next += step) __builtin_prefetch(next, 0, 2);
  }
};

// The sums of rows[r][first + i] * weights[i * stride + c], for each i below count. use(r, c, sums) takes each vector.
template <int ROWS, typename Weight, typename Use>
INLINE void sum_floats(const float* const* rows, int64_t first, int64_t count, const Weight* weights, int64_t stride,
                       Prefetch& prefetch, Use use) {
  // An addition waits for the last one to the same sum, so few rows get several sums each.
  constexpr int TOGETHER = 4, SETS = ROWS * COLUMNS <= 2 ? 4 : ROWS * COLUMNS <= 4 ? 2 : 1;
  Floats sums[SETS * ROWS * COLUMNS];
  UNROLLED for (Floats& sum : sums) sum = Floats{};
  const auto add_one = [&](int64_t input, int set) __attribute__((always_inline)) {
    Floats columns[COLUMNS];
    UNROLLED for (int column = 0; column < COLUMNS; ++column) columns[column] = widen(weights + column * LANES);
    UNROLLED for (int row = 0; row < ROWS; ++row) {
      const Floats value = all(rows[row][input]);
      UNROLLED for (int column = 0; column < COLUMNS; ++column) {
        const int place = (set * ROWS + row) * COLUMNS + column;
        sums[place] = add_product(sums[place], value, columns[column]);
      }
    }
    weights += stride;
  };
  int64_t input = first;
  for (; input + TOGETHER <= first + count; input += TOGETHER) {
    prefetch.advance<TOGETHER * PANEL * sizeof(Weight) / CACHE_LINE>();
    UNROLLED for (int step = 0; step < TOGETHER; ++step) add_one(input + step, step % SETS);
  }
  for (; input < first + count; ++input) add_one(input, 0);
  UNROLLED for (int place = 0; place < ROWS * COLUMNS; ++place) {
    UNROLLED for (int set = 1; set < SETS; ++set) sums[place] += sums[set * ROWS * COLUMNS + place];
    use(place / COLUMNS, place % COLUMNS * LANES, sums[place]);
  }
}

// The numbers of four inputs for each output. Eight inputs' weights take two steps.
template <typename Format>
INLINE Bytes unpack(const uint8_t* weights, int step) {
  if constexpr (Format::BITS == 8) return load<Bytes>(weights + step * 4 * PANEL);
  const Bytes numbers = Bytes(load<Words>(weights) >> 4 * step) & 15;
  if constexpr (requires { Format::TABLE; }) {
    static constexpr auto TABLE = [] {
      std::array<uint8_t, sizeof(Bytes)> table;
      for (size_t place = 0; place < table.size(); ++place) table[place] = Format::TABLE[place % 16] + Format::ZERO;
      return table;
    }();
    return look_up(load<Bytes>(TABLE.data()), numbers);
  }
  return numbers;
}

// One call of a kernel: a group of tokens, and a stretch of one panel.
template <typename Format>
struct Call {
  const Matrix<Format>& matrix;
  // Counted through all experts.
  int64_t panel;
  Range inputs;
  // Each token's prepared inputs.
  const uint8_t* const* rows;
  // PANEL of them for each token, to add to.
  float* sums;
  Prefetch prefetch;
};

template <typename Format>
int64_t span_bytes(const Matrix<Format>& matrix) {
  return Format::PARTS ? sizeof(SpanHeader) + Format::PARTS * matrix.span : sizeof(float) * matrix.span;
}

// The same for one span of whole numbers.
template <typename Format, int TOKENS, typename Use>
INLINE void sum_whole_numbers(const uint8_t* const* rows, int64_t start, int64_t count, const uint8_t* weights,
                              const uint8_t* zeros, Prefetch& prefetch, Use use) {
  constexpr int PARTS = Format::PARTS, EIGHT_INPUTS = PANEL * Format::BITS;
  constexpr bool SHORT = Format::BITS == 4;
  const auto header = [&](int token) { return reinterpret_cast<const SpanHeader*>(rows[token] + start); };
  Ints dots[TOKENS * PARTS * COLUMNS];
  UNROLLED for (int place = 0; place < TOKENS * PARTS * COLUMNS; ++place) {
    const bool is_last_part = place / COLUMNS % PARTS == PARTS - 1;
    dots[place] = Ints{} + (is_last_part && !Format::HAS_ZEROS ? header(place / COLUMNS / PARTS)->start : 0);
  }
  int64_t at = start + sizeof(SpanHeader), left = count;
  do {
    UNROLLED for (int step = 0; step < BLOCK / 4; ++step) {
      if (step % 2 == 0) prefetch.advance<EIGHT_INPUTS / CACHE_LINE>();
      Bytes columns[COLUMNS];
      UNROLLED for (int column = 0; column < COLUMNS; ++column) columns[column] =
          unpack<Format>(weights + column * sizeof(Bytes), step % 2);
      UNROLLED for (int row = 0; row < TOKENS * PARTS; ++row) {
        const Ints inputs = Ints{} + load<int32_t>(rows[row / PARTS] + at + row % PARTS * BLOCK + 4 * step);
        UNROLLED for (int column = 0; column < COLUMNS; ++column) dots[row * COLUMNS + column] =
            add_dots<SHORT>(dots[row * COLUMNS + column], columns[column], inputs);
      }
      weights += step % 2 * EIGHT_INPUTS;
    }
    at += PARTS * BLOCK;
  } while (left -= BLOCK);
  UNROLLED for (int token = 0; token < TOKENS; ++token) {
    UNROLLED for (int column = 0; column < COLUMNS; ++column) {
      const int coarse = token * PARTS * COLUMNS + column;
      Ints whole = dots_times<SHORT>(dots[coarse + (PARTS - 1) * COLUMNS], 1);
      if constexpr (PARTS == 2) whole += dots_times<SHORT>(dots[coarse], FINE_STEPS);
      Floats sums = as_floats(whole);
      if constexpr (Format::HAS_ZEROS) sums -= as_floats(widen(zeros + column * LANES)) * header(token)->total;
      use(token, column * LANES, sums * header(token)->scale);
    }
  }
}

template <typename Format, int TOKENS>
void add_products(const Call<Format>& call) {
  // Copies, which the compiler need not read again after each store.
  const Matrix<Format> matrix = call.matrix;
  const int64_t span = Format::SPAN == BLOCK ? BLOCK : matrix.span, end = call.inputs.first + call.inputs.count;
  const int64_t first_group = call.panel * matrix.groups;
  Floats results[TOKENS * COLUMNS];
  UNROLLED for (int place = 0; place < TOKENS * COLUMNS; ++place) results[place] = widen(call.sums + place * LANES);
  Prefetch prefetch = call.prefetch;
  const uint8_t* rows[TOKENS];
  UNROLLED for (int token = 0; token < TOKENS; ++token) rows[token] = call.rows[token];

  int64_t start = call.inputs.first / span * span_bytes(matrix);
  for (int64_t input = call.inputs.first; input < end; input += span, start += span_bytes(matrix)) {
    const int64_t count = Format::SPAN == BLOCK ? BLOCK : std::min(span, end - input);
    const int64_t group = (first_group + (input >> matrix.group_bits)) * PANEL;
    const uint8_t* weights = matrix.weights + call.panel * matrix.panel_bytes + input * (PANEL * Format::BITS / 8);
    __builtin_prefetch(matrix.scales + group + 48 * PANEL);
    const auto add = [&](int token, int output, Floats sums) __attribute__((always_inline)) {
      results[token * COLUMNS + output / LANES] += sums * widen(matrix.scales + group + output);
    };
    if constexpr (Format::PARTS) {
      const uint8_t* zeros = matrix.zeros + Format::HAS_ZEROS * group;
      sum_whole_numbers<Format, TOKENS>(rows, start, count, weights, zeros, prefetch, add);
    } else {
      sum_floats<TOKENS>(reinterpret_cast<const float* const*>(rows), input, count,
                         reinterpret_cast<const typename Format::Weight*>(weights), PANEL, prefetch, add);
    }
  }
  UNROLLED for (int place = 0; place < TOKENS * COLUMNS; ++place) store(call.sums + place * LANES, results[place]);
}

// Calls use.template operator()<count>(), for a count from 1 to MOST.
template <int MOST, typename Use>
INLINE void with_constant(int64_t count, Use use) {
  if (count == MOST) use.template operator()<MOST>();
  else if constexpr (MOST > 1) with_constant<MOST - 1>(count, use);
}

}  // namespace cpuserve

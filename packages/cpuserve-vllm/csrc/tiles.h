// The order in which a product visits its weights. It takes a tile that fits the nearer caches, uses it for all tokens,
// and meanwhile asks for the next.
#pragma once

#include <omp.h>

#include <memory>
#include <new>
#include <vector>

#include "kernels.h"

namespace cpuserve {

// The inputs in a tile.
constexpr int64_t DEPTH = 512;
// With one group of tokens there is no next tile to work towards, and memory is asked for this far ahead.
constexpr int64_t READ_AHEAD = 8192;

struct Release {
  void operator()(void* memory) const { operator delete[](memory, std::align_val_t{CACHE_LINE}); }
};

template <typename Element>
using Scratch = std::unique_ptr<Element[], Release>;

template <typename Element>
Scratch<Element> scratch(int64_t count) {
  return Scratch<Element>(new (std::align_val_t{CACHE_LINE}) Element[count]);
}

// Tokens' inputs in the form that a matrix's kernel reads.
template <typename Format>
class Prepared {
 public:
  Prepared(const Matrix<Format>& matrix, int64_t rows) : matrix_(matrix), bytes_(scratch<uint8_t>(rows * stride_)) {}

  const uint8_t* operator[](int64_t row) const { return &bytes_[row * stride_]; }

  // A loop that all threads share. fill(row, floats) writes a row's inputs, and returns the expert that they are for.
  template <typename Fill>
  void prepare(int64_t rows, Fill fill) {
    const auto own = scratch<float>(Format::PARTS ? matrix_.padded : 0);
#pragma omp for
    for (int64_t row = 0; row < rows; ++row) {
      uint8_t* to = &bytes_[row * stride_];
      float* values = Format::PARTS ? own.get() : reinterpret_cast<float*>(to);
      const int64_t expert = fill(row, values);
      std::fill(values + matrix_.inputs, values + matrix_.padded, 0);
      if constexpr (Format::ROTATED) rotate(values, matrix_.balance + expert * matrix_.balance_stride, matrix_.padded);
      if constexpr (Format::PARTS) {
        for (int64_t input = 0; input < matrix_.padded; input += matrix_.span, to += span_bytes(matrix_))
          round_span<Format>(values + input, std::min(matrix_.span, matrix_.padded - input), to);
      }
    }
  }

 private:
  const Matrix<Format>& matrix_;
  // An odd number of lines, or the rows would all compete for the same sets of the cache.
  int64_t stride_ =
      (ceil_div(ceil_div(matrix_.padded, matrix_.span) * span_bytes(matrix_), CACHE_LINE) | 1) * CACHE_LINE;
  Scratch<uint8_t> bytes_;
};

// Some rows that go through one expert's matrix.
struct Share {
  int64_t expert;
  Range rows;
};

template <typename Format>
void multiply_block(const Matrix<Format>& matrix, int64_t expert, const uint8_t* const* rows, const Groups& all_groups,
                    Range groups, Range panels, float* result) {
  Range members[GROUPS_IN_A_BATCH];
  for (int64_t member = 0; member < groups.count; ++member) members[member] = all_groups[groups.first + member];
  const int64_t first = members[0].first,
                tokens = members[groups.count - 1].first + members[groups.count - 1].count - first;
  alignas(CACHE_LINE) float sums[GROUPS_IN_A_BATCH * Format::TOKENS * WIDE_STRIP_OUTPUTS];
  std::fill_n(sums, panels.count * tokens * PANEL, 0);

  constexpr int64_t INPUT_BYTES = PANEL * Format::BITS / 8;
  const int64_t depth = groups.count == 1 ? matrix.padded : DEPTH, step = ceil_div(CACHE_LINE, groups.count);
  for (int64_t input = 0; input < matrix.padded; input += depth) {
    const Range inputs{input, std::min(depth, matrix.padded - input)};
    const int64_t to_next = inputs.count + (input + depth < matrix.padded ? 0 : (panels.count - 1) * matrix.padded);
    const int64_t ahead = groups.count == 1 && panels.count == 1 ? READ_AHEAD : to_next * INPUT_BYTES;
    for (int64_t member = 0; member < groups.count; ++member) {
      for (int64_t own = 0; own < panels.count; ++own) {
        const int64_t panel = expert * matrix.panels + panels.first + own;
        const uint8_t* next = matrix.weights + panel * matrix.panel_bytes + input * INPUT_BYTES + ahead;
        const Call<Format> call{matrix,
                                panel,
                                inputs,
                                rows + members[member].first,
                                sums + (own * tokens + members[member].first - first) * PANEL,
                                {next + member * step * inputs.count * INPUT_BYTES / CACHE_LINE, step}};
        with_constant<Format::TOKENS>(members[member].count, [&]<int TOKENS> { add_products<Format, TOKENS>(call); });
      }
    }
  }

  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t own = 0; own < panels.count; ++own) {
      const int64_t output = (panels.first + own) * PANEL, count = std::min<int64_t>(PANEL, matrix.outputs - output);
      float *from = sums + (own * tokens + token) * PANEL, *to = result + (first + token) * matrix.outputs + output;
      for (int64_t place = 0; matrix.bias && place < count; ++place)
        from[place] += matrix.bias[expert * matrix.outputs + output + place];
      // The usual length is a constant, and so needs no call.
      count == PANEL ? std::copy_n(from, PANEL, to) : std::copy_n(from, count, to);
    }
  }
}

// A loop that all threads share. Each row's outputs go to the same row of the result.
template <typename Format>
void multiply_shares(const Matrix<Format>& matrix, const std::vector<Share>& shares, const uint8_t* const* rows,
                     float* result) {
  std::vector<int64_t> tokens;
  for (const Share& share : shares) tokens.push_back(share.rows.count);
  const Schedule schedule({PANEL, Format::TOKENS}, tokens, matrix.outputs, omp_get_num_threads());
#pragma omp for schedule(dynamic)
  for (int64_t turn = 0; turn < schedule.turns(); ++turn) {
    schedule.run(turn, [&](int64_t share, const Groups& all_groups, Range groups, Range panels) {
      const auto [expert, own] = shares[share];
      multiply_block(matrix, expert, rows + own.first, all_groups, groups, panels, result + own.first * matrix.outputs);
    });
  }
}

template <typename Format>
void multiply(const Matrix<Format>& matrix, const float* inputs, int64_t tokens, float* result) {
  Prepared<Format> prepared(matrix, tokens);
  std::vector<const uint8_t*> rows(tokens);
  for (int64_t token = 0; token < tokens; ++token) rows[token] = prepared[token];
#pragma omp parallel
  {
    prepared.prepare(tokens, [&](int64_t token, float* to) {
      std::copy_n(inputs + token * matrix.inputs, matrix.inputs, to);
      return 0;
    });
    multiply_shares(matrix, {{0, {0, tokens}}}, rows.data(), result);
  }
}

}  // namespace cpuserve

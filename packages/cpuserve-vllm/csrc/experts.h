// A whole layer of experts: each token goes through those that were chosen for it, and their results are mixed.
#pragma once

#include "tiles.h"

namespace cpuserve {

// All of vLLM's activations for experts are cases of this one. experts.py has the numbers for each.
struct Activation {
  // In the order of Curve in experts.py.
  enum Curve { SILU, GELU, GELU_TANH, RELU2, SITU } curve;
  float gate_limit, slope, curve_limit, up_limit, up_offset;

  INLINE Floats of_gate(Floats gate) const {
    gate = smaller(all(gate_limit), gate);
    switch (curve) {
      case SILU: return smaller(all(curve_limit), gate * sigmoid(slope * gate));
      case GELU_TANH: return gate * sigmoid(1.59576912f * (gate + 0.044715f * gate * gate * gate));
      case RELU2: return larger(Floats{}, gate) * gate;
      case SITU: return softly_limited(gate, curve_limit) * sigmoid(gate);
      case GELU: break;
    }
    for (int lane = 0; lane < LANES; ++lane) gate[lane] *= std::erfc(gate[lane] * -0.70710678f) / 2;
    return gate;
  }

  INLINE Floats of_up(Floats up) const {
    if (curve == SITU && std::isfinite(up_limit)) return softly_limited(up, up_limit);
    return larger(all(-up_limit), smaller(all(up_limit), up)) + up_offset;
  }
};

struct Routing {
  int64_t tokens, chosen_for_each, experts;
  const int32_t* chosen;
  const float* weights;
};

// The first matrix gives the gates, and then as many values for them to scale, unless the experts have no gate.
template <typename Format>
void mix_experts(const Matrix<Format>& up, const Matrix<Format>& down, Activation activation, const float* inputs,
                 Routing routing, float* result) {
  // A choice is one token's use of one expert. Each gets a row, and an expert's rows lie together.
  const int64_t choices = routing.tokens * routing.chosen_for_each;
  std::vector<int64_t> next_row(routing.experts), row_of(choices), expert_of(choices);
  for (int64_t choice = 0; choice < choices; ++choice) ++next_row.at(routing.chosen[choice]);
  std::vector<Share> shares;
  for (int64_t expert = 0, row = 0; expert < routing.experts; ++expert) {
    if (next_row[expert]) shares.push_back({expert, {row, next_row[expert]}});
    row += std::exchange(next_row[expert], row);
  }

  Prepared<Format> first(up, routing.tokens), second(down, choices);
  std::vector<const uint8_t*> first_rows(choices), second_rows(choices);
  for (int64_t choice = 0; choice < choices; ++choice) {
    const int64_t expert = routing.chosen[choice], row = row_of[choice] = next_row[expert]++;
    expert_of[row] = expert;
    first_rows[row] = first[choice / routing.chosen_for_each];
    second_rows[row] = second[row];
  }
  // The activation reads whole vectors, and so a little past the last row.
  const auto products = scratch<float>(choices * std::max(up.outputs, down.outputs) + LANES);

#pragma omp parallel
  {
    first.prepare(routing.tokens, [&](int64_t token, float* to) {
      std::copy_n(inputs + token * up.inputs, up.inputs, to);
      return 0;
    });
    multiply_shares(up, shares, first_rows.data(), products.get());
    second.prepare(choices, [&](int64_t row, float* to) {
      const float* gates = &products[row * up.outputs];
      for (int64_t place = 0; place < down.inputs; place += LANES) {
        const Floats values = up.outputs > down.inputs ? activation.of_up(widen(gates + down.inputs + place)) : all(1);
        store(to + place, activation.of_gate(widen(gates + place)) * values);
      }
      return expert_of[row];
    });
    multiply_shares(down, shares, second_rows.data(), products.get());
#pragma omp for nowait
    for (int64_t token = 0; token < routing.tokens; ++token) {
      float* to = result + token * down.outputs;
      std::fill_n(to, down.outputs, 0);
      for (int64_t choice = token * routing.chosen_for_each; choice < (token + 1) * routing.chosen_for_each; ++choice) {
        const float weight = routing.weights[choice], *from = &products[row_of[choice] * down.outputs];
        for (int64_t output = 0; output < down.outputs; ++output) to[output] += weight * from[output];
      }
    }
  }
}

}  // namespace cpuserve

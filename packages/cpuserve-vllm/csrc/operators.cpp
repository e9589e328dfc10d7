// Offers the kernels to PyTorch, as torch.ops.cpuserve. setup.py compiles this file, and matrix.py lays out the
// weights.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "attention.h"
#include "experts.h"

namespace cpuserve {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Tensors = std::vector<Tensor>;
using Numbers = std::vector<int64_t>;

// A wrong size would read past the end of memory, so each is checked.
void check(bool holds) { STD_TORCH_CHECK(holds, "a tensor has the wrong type, layout or size"); }

template <typename Element>
Element* elements(const Tensor& tensor, int64_t count) {
  const ScalarType type = tensor.scalar_type();
  check(std::is_same_v<Element, float> ? type == ScalarType::Float : tensor.element_size() == sizeof(Element));
  check(tensor.is_contiguous() && tensor.numel() == count);
  return static_cast<Element*>(tensor.data_ptr());
}

// The tensors are the weights, the scales, the zeros and the balance if the format has those, and any bias. The layout
// is the format's number, the inputs, the outputs and the group's bits.
template <typename Format>
Matrix<Format> matrix_in(const Tensors& tensors, const Numbers& layout, int64_t experts) {
  check(layout.size() == 4 && layout[3] >= std::countr_zero<unsigned>(BLOCK) && layout[3] < 32);
  Matrix<Format> matrix{layout[1], layout[2], int(layout[3])};
  const int64_t scales = experts * matrix.panels * matrix.groups * PANEL;
  size_t next = 0;
  matrix.weights = elements<uint8_t>(tensors.at(next++), experts * matrix.panels * matrix.panel_bytes);
  matrix.scales = elements<typename Format::Scale>(tensors.at(next++), scales);
  if (Format::HAS_ZEROS) matrix.zeros = elements<uint8_t>(tensors.at(next++), scales);
  if (Format::ROTATED) {
    matrix.balance_stride = tensors.at(next).numel() == matrix.padded ? 0 : matrix.padded;
    matrix.balance = elements<float>(tensors[next++], matrix.padded + (experts - 1) * matrix.balance_stride);
  }
  if (next < tensors.size()) matrix.bias = elements<float>(tensors[next], experts * matrix.outputs);
  return matrix;
}

Tensor multiply_rows(const Tensor& rows, const Tensors& tensors, const Numbers& layout) {
  return with_format(layout.at(0), [&]<typename Format>(Format) {
    const auto matrix = matrix_in<Format>(tensors, layout, 1);
    const int64_t tokens = rows.size(0);
    Tensor result = new_empty(rows, {tokens, matrix.outputs});
    multiply(matrix, elements<float>(rows, tokens * matrix.inputs), tokens, elements<float>(result, result.numel()));
    return result;
  });
}

Tensor mix(const Tensor& rows, const Tensor& chosen, const Tensor& weights, const Tensors& up_tensors,
           const Numbers& up_layout, const Tensors& down_tensors, const Numbers& down_layout, int64_t curve,
           const std::vector<double>& numbers) {
  return with_format(up_layout.at(0), [&]<typename Format>(Format) {
    const int64_t tokens = rows.size(0), experts = up_tensors.at(0).size(0), choices = tokens * chosen.size(1);
    const auto up = matrix_in<Format>(up_tensors, up_layout, experts);
    const auto down = matrix_in<Format>(down_tensors, down_layout, experts);
    check(down_layout[0] == up_layout[0] && (up.outputs == down.inputs || up.outputs == 2 * down.inputs));
    const auto number = [&](int place) { return float(numbers.at(place)); };
    const Activation activation{Activation::Curve(curve), number(0), number(1), number(2), number(3), number(4)};
    const Routing routing{tokens, chosen.size(1), experts, elements<int32_t>(chosen, choices),
                          elements<float>(weights, choices)};
    Tensor result = new_empty(rows, {tokens, down.outputs});
    mix_experts(up, down, activation, elements<float>(rows, tokens * up.inputs), routing,
                elements<float>(result, result.numel()));
    return result;
  });
}

// Rotates the rows in place, and writes their numbers and scales. Numbers half as many as the weights have 4 bits.
void round_weights(const Tensor& rows, const Tensor& factors, const Tensor& numbers, const Tensor& scales) {
  const int64_t outputs = rows.size(0), inputs = rows.size(1);
  const bool in_bytes = numbers.size(1) == inputs;
  const int64_t bytes = in_bytes ? inputs : inputs / 2, groups = in_bytes ? 1 : inputs / BLOCK;
  check(inputs % BLOCK == 0);
  float *from = elements<float>(rows, outputs * inputs), *sizes = elements<float>(scales, outputs * groups);
  const float* by = elements<float>(factors, inputs);
  uint8_t* to = elements<uint8_t>(numbers, outputs * bytes);
#pragma omp parallel for
  for (int64_t output = 0; output < outputs; ++output) {
    float* row = from + output * inputs;
    rotate(row, by, inputs);
    if (in_bytes) round_to_int8(row, inputs, reinterpret_cast<int8_t*>(to + output * bytes), sizes + output);
    for (int64_t group = 0; !in_bytes && group < groups; ++group)
      round_to_int4(row + group * BLOCK, to + output * bytes + group * BLOCK / 2, sizes + output * groups + group);
  }
}

// The cache is [blocks][heads][tokens][2 * head size], as vLLM allocates it.
void attend(const Tensor& output, const Tensor& query, const Tensor& cache, const Tensor& query_starts,
            const Tensor& lengths, const Tensor& table, double scale, int64_t window, double score_limit,
            const std::optional<Tensor>& sinks) {
  const int64_t requests = lengths.numel(), heads = query.size(1), head_size = query.size(2);
  const ScalarType type = query.scalar_type();
  check(cache.scalar_type() == type && output.scalar_type() == type && table.scalar_type() == ScalarType::Int);
  check(query.stride(1) == head_size && cache.size(3) == 2 * head_size && cache.stride(2) == 2 * head_size);
  check(head_size % PANEL == 0 && cache.size(2) % PANEL == 0 && heads % cache.size(1) == 0 &&
        table.size(0) >= requests);
  const auto run = [&]<typename Element>(Element) {
    Attention<Element>{requests,
                       heads,
                       cache.size(1),
                       head_size,
                       cache.size(2),
                       static_cast<Element*>(query.data_ptr()),
                       static_cast<Element*>(cache.data_ptr()),
                       elements<Element>(output, query.numel()),
                       query.stride(0),
                       cache.stride(0),
                       cache.stride(1),
                       table.stride(0),
                       elements<int32_t>(query_starts, requests + 1),
                       elements<int32_t>(lengths, requests),
                       static_cast<int32_t*>(table.data_ptr()),
                       float(scale),
                       window,
                       float(score_limit),
                       sinks ? elements<float>(*sinks, heads) : nullptr}
        .run();
  };
  type == ScalarType::BFloat16 ? run(BFloat16{}) : type == ScalarType::Half ? run(Half{}) : run(float{});
}

int64_t panel_width() { return PANEL; }
int64_t byte_zero() { return BYTE_ZERO; }

STABLE_TORCH_LIBRARY(cpuserve, library) {
  library.def("panel_width() -> int");
  library.def("byte_zero() -> int");
  library.def("multiply(Tensor rows, Tensor[] matrix, int[] layout) -> Tensor");
  library.def(
      "mix(Tensor rows, Tensor chosen, Tensor weights, Tensor[] up, int[] up_layout, Tensor[] down, int[] down_layout, "
      "int curve, float[] numbers) -> Tensor");
  library.def("round_weights(Tensor(a!) rows, Tensor factors, Tensor(b!) numbers, Tensor(c!) scales) -> ()");
  library.def(
      "attend(Tensor(a!) output, Tensor query, Tensor cache, Tensor query_starts, Tensor lengths, Tensor table, "
      "float scale, int window, float score_limit, Tensor? sinks) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(cpuserve, CompositeExplicitAutograd, library) {
  library.impl("panel_width", TORCH_BOX(&panel_width));
  library.impl("byte_zero", TORCH_BOX(&byte_zero));
}

STABLE_TORCH_LIBRARY_IMPL(cpuserve, CPU, library) {
  library.impl("multiply", TORCH_BOX(&multiply_rows));
  library.impl("mix", TORCH_BOX(&mix));
  library.impl("round_weights", TORCH_BOX(&round_weights));
  library.impl("attend", TORCH_BOX(&attend));
}

}  // namespace cpuserve

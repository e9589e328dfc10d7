"""The products that run inside vLLM. These tests run on the engine's own Python, from tests/engine/test_plugin.py."""

import pytest
import torch
from cpuserve_vllm import kernels

FORMATS = pytest.mark.parametrize("weight_format", ["float16", "int8"])


def weights(outputs, inputs):
    return (torch.randn(outputs, inputs) * 0.02).bfloat16()


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@FORMATS
def test_each_kernel_passes_its_own_test_here(weight_format):
    assert kernels.problem_with(weight_format) is None


@FORMATS
@pytest.mark.parametrize("inputs", [7, 96, 576, 4096])
@pytest.mark.parametrize("batch", [(1,), (13,), (2, 3)])
def test_any_width_and_batch_with_a_bias(weight_format, inputs, batch):
    weight, bias, x = weights(300, inputs), torch.randn(300) * 0.01, torch.randn(*batch, inputs)
    product = kernels.product_for(weight, weight_format)
    assert error(product(x, None, bias), x @ weight.float().T + bias) <= product.tolerance


@FORMATS
def test_the_result_keeps_no_earlier_activations_alive(weight_format):
    normed = torch.nn.LayerNorm(64)(torch.randn(2, 64))
    assert kernels.product_for(weights(300, 64), weight_format)(normed).grad_fn is None


@FORMATS
def test_the_result_has_the_inputs_dtype_and_zeros_stay_zeros(weight_format):
    weight = weights(300, 64)
    weight[5], weight[:, 9] = 0, 0
    product = kernels.product_for(weight, weight_format)
    x = torch.cat([torch.zeros(1, 64), torch.randn(1, 64)]).bfloat16()
    result = product(x)
    assert (result.dtype, result[0].any(), result[1, 5], result.isfinite().all()) == (torch.bfloat16, False, 0, True)
    assert product(x[:0]).shape == (0, 300)


@FORMATS
def test_a_matrix_in_parts_gives_what_it_gives_whole(weight_format, monkeypatch):
    weight, x = weights(1000, 128), torch.randn(3, 128)
    whole = kernels.product_for(weight, weight_format)(x)
    monkeypatch.setattr(kernels, "PART_ELEMENTS", 40_000)
    assert len(kernels.parts_of(weight)) == 4
    assert error(kernels.product_for(weight, weight_format)(x), whole) < 1e-4


def test_int8_gives_a_token_the_same_result_in_any_company():
    product, x = kernels.product_for(weights(300, 256), "int8"), torch.randn(4, 256)
    x[3] *= 1000
    assert error(product(x)[:1], product(x[:1])) < 1e-3


def test_int8_survives_an_outlier_that_meets_small_weights():
    weight, x = weights(300, 2048), torch.randn(8, 2048)
    weight[:, 17] /= 300
    x[:, 17] = 300
    assert error(kernels.product_for(weight, "int8")(x), x @ weight.float().T) < 0.03


@pytest.mark.parametrize(
    ("weight_format", "value"), [("float16", 1e5), ("float16", torch.nan), ("int8", torch.inf), ("int8", torch.nan)]
)
def test_a_weight_out_of_range_is_left_alone(weight_format, value):
    weight = weights(300, 64)
    weight[3, 3] = -value
    assert kernels.product_for(weight, weight_format) is None


def test_convolutions_and_weights_too_small_for_float16_are_left_alone_and_routers_stay_in_16_bits():
    assert kernels.product_for(torch.ones(300, 1, 4), "int8") is None
    assert kernels.product_for(weights(300, 64) * 1e-5, "float16") is None
    assert isinstance(kernels.product_for(weights(8, 64), "int8"), kernels.Float16Product)


def test_the_test_notices_a_wrong_result_and_a_missing_operator(monkeypatch):
    multiply = kernels.Product.multiply
    monkeypatch.setattr(kernels.Product, "multiply", lambda self, rows: 1.001 * multiply(self, rows))
    assert kernels.problem_with("float16") == "its result is off by 0.10%"
    monkeypatch.delattr(torch, "_make_per_channel_quantized_tensor")
    assert "cannot run it" in kernels.problem_with("int8")

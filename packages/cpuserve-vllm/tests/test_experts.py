"""A layer of experts against the same in plain PyTorch."""

import pytest
import torch
from torch.nn.functional import gelu, relu, silu

from cpuserve_vllm.kernels import checks
from cpuserve_vllm.kernels.experts import Activation, Curve, Experts
from cpuserve_vllm.kernels.matrix import Format, Matrix, from_floats

ACTIVATIONS = {
    "silu": (Activation(Curve.SILU), lambda gate, up: silu(gate) * up),
    "gelu": (Activation(Curve.GELU), lambda gate, up: gelu(gate) * up),
    "gelu_tanh": (Activation(Curve.GELU_TANH), lambda gate, up: gelu(gate, approximate="tanh") * up),
    "relu2": (Activation(Curve.RELU2), lambda gate, up: relu(gate) ** 2 * up),
    "step": (
        Activation(Curve.SILU, curve_limit=2, up_limit=3),
        lambda gate, up: silu(gate).clamp(max=2) * up.clamp(-3, 3),
    ),
    "gpt-oss": (
        Activation(Curve.SILU, gate_limit=3, slope=1.702, up_limit=3, up_offset=1),
        lambda gate, up: silu(1.702 * gate.clamp(max=3)) / 1.702 * (up.clamp(-3, 3) + 1),
    ),
    "situ": (
        Activation(Curve.SITU, curve_limit=4, up_limit=5),
        lambda gate, up: 4 * (gate / 4).tanh() * gate.sigmoid() * 5 * (up / 5).tanh(),
    ),
}


@pytest.mark.parametrize(
    ("name", "gated"), [*((name, True) for name in ACTIVATIONS), ("relu2", False), ("silu", False)]
)
@pytest.mark.parametrize("tokens", [0, 1, 70])
def test_each_activation_with_biases_at_odd_widths(name, gated, tokens):
    activation, expected_of = ACTIVATIONS[name]
    up, down = torch.randn(5, 43 * (1 + gated), 70).div(3).half().float(), torch.randn(5, 70, 43).half().float()
    up_bias, down_bias = torch.randn(up.shape[:2]), torch.randn(5, 70)
    x, (weights, chosen) = torch.randn(tokens, 70), torch.rand(tokens, 5).topk(3)
    first = torch.einsum("ti,tcoi->tco", x, up[chosen]) + up_bias[chosen]
    middle = expected_of(*first.chunk(2, 2)) if gated else expected_of(first, 1)
    expected = ((torch.einsum("tci,tcoi->tco", middle, down[chosen]) + down_bias[chosen]) * weights[..., None]).sum(1)
    experts = Experts(*(Matrix(from_floats(one, Format.FLOAT16)) for one in (up, down)), activation, up_bias, down_bias)
    assert (experts(x, chosen, weights) - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("number", [-1, 4])
def test_an_expert_that_does_not_exist_is_refused_before_any_is_read(number):
    up, down = (Matrix(checks.made_up(Format.FLOAT16, 4, 32, 32)[0]) for _ in range(2))
    with pytest.raises(IndexError):
        Experts(up, down, Activation(Curve.SILU), None, None)(
            torch.ones(1, 32), torch.tensor([[number]]), torch.ones(1, 1)
        )

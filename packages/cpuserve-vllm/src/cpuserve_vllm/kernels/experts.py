"""A layer of experts, in one call of csrc/experts.h."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .matrix import OPERATORS, Matrix, as_rows


class Curve(enum.IntEnum):
    SILU = 0
    GELU = 1
    GELU_TANH = 2
    RELU2 = 3
    SITU = 4


class Activation(NamedTuple):
    """min(curve(min(gate, gate_limit)), curve_limit) * (up, kept within up_limit, + up_offset)"""

    curve: Curve
    gate_limit: float = math.inf
    slope: float = 1.0
    curve_limit: float = math.inf
    up_limit: float = math.inf
    up_offset: float = 0.0


class Experts:
    def __init__(
        self, up: Matrix, down: Matrix, activation: Activation, up_bias: Tensor | None, down_bias: Tensor | None
    ) -> None:
        """``up`` has all the gates and then the values that they scale, or gates alone."""
        self.up, self.down = (
            matrix.tensors + ([] if bias is None else [bias.detach().float().contiguous()])
            for matrix, bias in ((up, up_bias), (down, down_bias))
        )
        self.up_layout, self.down_layout = up.layout, down.layout
        self.curve, self.numbers = int(activation.curve), [float(number) for number in activation[1:]]

    def __call__(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        routing = chosen.to(torch.int32).contiguous(), as_rows(weights)
        matrices = self.up, self.up_layout, self.down, self.down_layout
        return OPERATORS.mix(as_rows(x), *routing, *matrices, self.curve, self.numbers).to(x.dtype)

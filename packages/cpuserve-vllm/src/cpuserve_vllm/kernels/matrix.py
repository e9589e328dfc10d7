"""The weights of a linear layer, or of each expert, laid out for the kernels. csrc/formats.h describes the forms."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from . import load_operators

OPERATORS = torch.ops.cpuserve
# A matrix is converted in parts, so that little memory is needed besides. The planner allows for one part.
PART_ELEMENTS = 1 << 22
BLOCK = 32


class Format(enum.IntEnum):
    FLOAT16 = 0
    # These four hold a quantised checkpoint's weights exactly.
    FP8 = 1
    INT8 = 2
    INT4 = 3
    MXFP4 = 4
    # These two round plain weights and their inputs, and so change the result a little.
    ROTATED_INT8 = 5
    ROTATED_INT4 = 6


# The bits of a weight, the unit in which outputs take turns, the type of a scale, and what it is stored times.
STORAGE = {
    Format.FLOAT16: (16, torch.int16, torch.float32, 1),
    Format.FP8: (8, torch.uint8, torch.float32, 256),
    Format.INT8: (8, torch.int32, torch.float32, 1),
    Format.INT4: (4, torch.int32, torch.float16, 1024),
    Format.MXFP4: (4, torch.int32, torch.uint8, 1),
    Format.ROTATED_INT8: (8, torch.int32, torch.float32, 1),
    Format.ROTATED_INT4: (4, torch.int32, torch.float16, 1024),
}


class Rows(NamedTuple):
    """Some outputs' numbers, with a scale and perhaps a zero for each group of inputs."""

    numbers: Tensor
    scales: Tensor
    zeros: Tensor | None = None


class Source(NamedTuple):
    """Weights as they were loaded. A linear layer counts as one expert."""

    format: Format
    experts: int
    outputs: int
    inputs: int
    # Of that expert, the outputs with these numbers.
    read: Callable[[int, Tensor], Rows]
    balance: Tensor | None = None


class Matrix:
    """Takes the place of torch.nn.functional.linear for one weight."""

    def __init__(self, source: Source, order: Tensor | None = None) -> None:
        """``order`` lists the outputs as they are to lie."""
        load_operators()
        self.format, experts, self.outputs, self.inputs = source[:4]
        width, padded = OPERATORS.panel_width(), self.inputs + -self.inputs % BLOCK
        order = torch.arange(self.outputs) if order is None else order
        parts = order.split(width * max(1, PART_ELEMENTS // padded // width))
        self.tensors: list[Tensor] = []
        for expert in range(experts):
            for number, part in enumerate(parts):
                stored = self._stored(source.read(expert, part), padded)
                self.tensors = self.tensors or [
                    one.new_empty(experts, math.ceil(self.outputs / width), one.shape[1], width) for one in stored
                ]
                for whole, one in zip(self.tensors, stored, strict=True):
                    panels = pad(one, (0, 0, 0, -len(one) % width)).unflatten(0, (-1, width)).transpose(1, 2)
                    whole[expert].narrow(0, number * len(parts[0]) // width, len(panels)).copy_(panels)
        self.tensors[0] = self.tensors[0].view(torch.uint8)
        # Groups are a power of two long, unless one holds the whole row.
        group_bits = (math.ceil(padded / self.tensors[1].shape[2]) - 1).bit_length()
        self.layout = [int(self.format), self.inputs, self.outputs, group_bits]
        self.tensors += [] if source.balance is None else [source.balance]

    def __call__(self, x: Tensor, _weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        result = OPERATORS.multiply(as_rows(x), self.tensors, self.layout)
        return (result if bias is None else result + bias).to(x.dtype).view(*x.shape[:-1], self.outputs)

    def _stored(self, rows: Rows, padded: int) -> list[Tensor]:
        bits, unit, scale_type, factor = STORAGE[self.format]
        numbers = rows.numbers.contiguous().view(torch.uint8)
        numbers = pad(numbers, (0, padded * bits // 8 - numbers.shape[1]))
        if self.format in (Format.INT8, Format.ROTATED_INT8):
            numbers = numbers ^ OPERATORS.byte_zero()
        scales = (rows.scales * factor).to(scale_type)
        if scales.isinf().any():
            raise ValueError(f"A scale of {float(rows.scales.abs().max()):g} is too large for {self.format.name}.")
        return [numbers.view(unit), scales, *([] if rows.zeros is None else [rows.zeros.to(torch.uint8)])]


def as_rows(x: Tensor) -> Tensor:
    # vLLM warms a vision tower up with gradients on, which would keep every layer's activations.
    return x.detach().reshape(-1, x.shape[-1]).float().contiguous()


def from_floats(weights: Tensor, wanted: Format, share_balance: bool = True) -> Source:
    """The weights are [experts, outputs, inputs].

    A few inputs of a language model are far larger than the rest, and rounding would leave those no levels. Two steps
    spread them out, and each is undone in the weights. Inputs that meet small weights are shrunk, since those tend to
    be the large ones. Then all are mixed by a rotation.
    """
    weights = weights.detach()
    experts, outputs, inputs = weights.shape
    if wanted == Format.FLOAT16:
        return Source(wanted, experts, outputs, inputs, lambda expert, rows: _in_float16(weights[expert, rows]))
    balance = torch.stack([_balance(one) for one in ([weights.flatten(0, 1)] if share_balance else weights)])
    factors = (1 / balance).expand(experts, -1)

    def read(expert: int, rows: Tensor) -> Rows:
        values = pad(weights[expert, rows], (0, -inputs % BLOCK)).float()
        length, in_bytes = values.shape[1], wanted == Format.ROTATED_INT8
        numbers = values.new_empty(len(rows), length if in_bytes else length // 2, dtype=torch.uint8)
        scales = values.new_empty(len(rows), 1 if in_bytes else length // BLOCK)
        OPERATORS.round_weights(values, factors[expert], numbers, scales)
        return Rows(numbers, scales)

    return Source(wanted, experts, outputs, inputs, read, balance)


def _in_float16(rows: Tensor) -> Rows:
    """bfloat16 has the wider range, so a power of two moves each row to the top of float16's."""
    exponents = rows.abs().amax(1, keepdim=True).float().frexp().exponent.clamp(min=-100) - 15
    scales = exponents.float().exp2()
    return Rows((rows / scales).half(), scales)


def _balance(weight: Tensor) -> Tensor:
    """A factor for each input, from the size of its weights. Each row counts alike, as each gets its own scale."""
    squares = functools.reduce(torch.add, (normalize(part.float()).square().sum(0) for part in weight.split(256)))
    factors = (squares / squares.mean()).pow(1 / 3).nan_to_num(1).clamp(1 / 8, 8)
    return pad(factors, (0, -len(factors) % BLOCK), value=1)

"""Each kernel's results on this CPU against float32's, on made-up weights. An engine uses none that fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import silu

from . import checkpoints, load_operators
from .experts import Activation, Curve, Experts
from .matrix import OPERATORS, Format, Matrix, Source, from_floats

# The most that a product may differ from float32's, as a share of its size. Rounding to bfloat16 comes to 0.0017.
TOLERANCES = dict.fromkeys(Format, 3e-4) | {Format.MXFP4: 0.008, Format.ROTATED_INT8: 0.04, Format.ROTATED_INT4: 0.11}
MXFP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)
# Each number of tokens in a group has its own code.
BATCHES = (*range(1, 10), 131)
# A result, float32's, and the tolerance.
Comparisons = Iterator[tuple[Tensor, Tensor, float]]


def made_up(kind: Format, experts: int, outputs: int, inputs: int) -> tuple[Source, Tensor]:
    """Random weights as they would be loaded, and their values."""
    shape, groups = (experts, outputs, inputs), (experts, outputs, inputs // 32)
    if kind in (Format.FP8, Format.INT8):
        numbers = torch.randn(shape).mul(30).clamp(-128, 127)
        numbers = numbers.to(torch.int8 if kind == Format.INT8 else torch.float8_e4m3fn)
        scales = torch.rand(experts, outputs, 1) / 500
        return checkpoints.eight_bits(numbers, scales, None, ()), numbers.float() * scales
    if kind not in (Format.INT4, Format.MXFP4):
        weights = torch.randn(shape).div(30).bfloat16()
        return from_floats(weights, kind), weights.float()
    numbers = torch.randint(16, shape, dtype=torch.uint8)
    pairs = numbers[..., 0::2] | numbers[..., 1::2] << 4
    if kind == Format.INT4:
        scales = torch.rand(groups).div(60).half().float()
        values = (numbers.float() - checkpoints.SYMMETRIC_ZERO) * scales.repeat_interleave(32, 2)
        return checkpoints.w4a16(pairs.view(torch.int32), scales), values
    scales = torch.randint(118, 122, groups, dtype=torch.uint8)
    values = torch.tensor(MXFP4_VALUES)[numbers.long()] * (scales.float() - 127).exp2().repeat_interleave(32, 2)
    return checkpoints.mxfp4(pairs, scales), values


def _products(kind: Format) -> Comparisons:
    source, values = made_up(kind, 1, 267, 1088)
    matrix = Matrix(source)
    for x in (torch.randn(tokens, 1088) for tokens in BATCHES):
        yield matrix(x), x @ values[0].T, TOLERANCES[kind]
    (up, up_values), (down, down_values) = made_up(kind, 4, 192, 160), made_up(kind, 4, 160, 96)
    x, (weights, chosen) = torch.randn(37, 160), torch.rand(37, 4).topk(2)
    gates, ups = torch.einsum("ti,tcoi->tco", x, up_values[chosen]).chunk(2, 2)
    expected = torch.einsum("tci,tcoi,tc->to", silu(gates) * ups, down_values[chosen], weights)
    experts = Experts(Matrix(up), Matrix(down), Activation(Curve.SILU), None, None)
    yield experts(x, chosen, weights), expected, 2 * TOLERANCES[kind]


def _attention() -> Comparisons:
    length, size, block = 640, 64, 128
    keys, values = torch.randn(2, length, size).bfloat16()
    blocks = [keys.view(-1, block, size).mT.flatten(1), values.view(-1, block * size)]
    cache, table = torch.cat(blocks, 1).view(-1, 1, block, 2 * size), torch.arange(length // block)[None].int()
    for tokens in BATCHES:
        query = torch.randn(tokens, 1, size).bfloat16()
        result, starts = torch.empty_like(query), torch.tensor([0, tokens]).int()
        OPERATORS.attend(result, query, cache, starts, torch.tensor([length]).int(), table, size**-0.5, 0, 0.0, None)
        unseen = torch.full((tokens, length), -torch.inf).triu(length - tokens + 1)
        scores = query[:, 0].float() @ keys.float().T * size**-0.5 + unseen
        yield result[:, 0].float(), scores.softmax(1) @ values.float(), 0.003


# By the names of the weight formats, and then of the kinds of checkpoint.
FORMATS = {
    "float16": [Format.FLOAT16],
    "int8": [Format.ROTATED_INT8, Format.FLOAT16],
    "int4": [Format.ROTATED_INT4, Format.ROTATED_INT8, Format.FLOAT16],
    "w4a16": [Format.INT4],
    "mxfp4": [Format.MXFP4],
    "fp8": [Format.FP8],
    "w8a8": [Format.INT8],
}
CHECKS: dict[str, list[Callable[[], Comparisons]]] = {
    "attention": [_attention],
    **{name: [functools.partial(_products, kind) for kind in kinds] for name, kinds in FORMATS.items()},
}


def compare_with_float32(kernel: str) -> str | None:
    """Returns what is wrong with the kernel's results on this CPU, if anything."""
    try:
        load_operators()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            for found, expected, tolerance in (one for check in CHECKS[kernel] for one in check()):
                error = float((found - expected).norm() / expected.norm())
                if not error <= tolerance:
                    return f"its result is off by {error:.2%}"
    except (OSError, RuntimeError) as failure:
        return f"PyTorch {torch.__version__} cannot run it: {_cause(failure)}"
    return None


def _cause(failure: BaseException) -> str:
    """PyTorch wraps the loader's error, which names the missing symbol, in one that names only the file."""
    return (str(failure.__cause__ or failure).splitlines() or [repr(failure)])[0][-300:]

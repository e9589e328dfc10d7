"""Reads quantised weights in the layouts in which they are published. No weight changes its value.

Each tensor's first dimension is the expert, and each reader names its arguments as vLLM names those tensors.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .matrix import Format, Rows, Source

# The place, among the eight in a word, of each output's four bits.
AWQ_PLACES, IN_ORDER = (0, 4, 1, 5, 2, 6, 3, 7), range(8)
SYMMETRIC_ZERO = 8


def awq(qweight: Tensor, scales: Tensor, qzeros: Tensor) -> Source:
    def read(expert: int, rows: Tensor) -> Rows:
        numbers, zeros = (_unpacked(words[expert].T, rows, AWQ_PLACES) for words in (qweight, qzeros))
        return Rows(numbers[:, 0::2] | numbers[:, 1::2] << 4, scales[expert].T[rows], zeros)

    return Source(Format.INT4, len(qweight), scales.shape[2], qweight.shape[1], read)


def gptq(qweight: Tensor, scales: Tensor) -> Source:
    """vLLM takes symmetric ones alone."""
    return w4a16(qweight.mT, scales.mT)


def w4a16(weight_packed: Tensor, weight_scale: Tensor, weight_zero_point: Tensor | None = None) -> Source:
    def read(expert: int, rows: Tensor) -> Rows:
        scales = weight_scale[expert, rows]
        if weight_zero_point is None:
            return Rows(weight_packed[expert, rows], scales, torch.full_like(scales, SYMMETRIC_ZERO))
        return Rows(weight_packed[expert, rows], scales, _unpacked(weight_zero_point[expert], rows, IN_ORDER))

    experts, outputs, words = weight_packed.shape
    return Source(Format.INT4, experts, outputs, 8 * words, read)


def mxfp4(weight: Tensor, weight_scale: Tensor) -> Source:
    def read(expert: int, rows: Tensor) -> Rows:
        return Rows(weight[expert, rows], weight_scale[expert, rows])

    experts, outputs, pairs = weight.shape
    return Source(Format.MXFP4, experts, outputs, 2 * pairs, read)


def eight_bits(weight: Tensor, weight_scale: Tensor, block: Sequence[int] | None, widths: Sequence[int]) -> Source:
    """FP8 or W8A8, with a scale for each block, each output, or each of the joined matrices, of those ``widths``."""
    experts, outputs, inputs = weight.shape
    if weight_scale.ndim < 3:
        scale_of = torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))
        weight_scale = weight_scale.view(experts, -1, 1)
    else:
        scale_of = torch.arange(outputs) // (block[0] if block else 1)

    def read(expert: int, rows: Tensor) -> Rows:
        return Rows(weight.view(torch.uint8)[expert, rows], weight_scale[expert].float()[scale_of[rows]])

    return Source(Format.INT8 if weight.dtype == torch.int8 else Format.FP8, experts, outputs, inputs, read)


def _unpacked(words: Tensor, rows: Tensor, places: Sequence[int]) -> Tensor:
    """Each row of words holds eight outputs."""
    shifts = 4 * torch.tensor(places, dtype=torch.int32)[rows % 8, None]
    return (words[rows // 8] >> shifts).to(torch.uint8) & 15

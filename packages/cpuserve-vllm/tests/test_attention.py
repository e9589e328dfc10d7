"""Attention over a paged cache against the same in plain PyTorch."""

import itertools
import random

import pytest
import torch

from cpuserve_vllm.kernels.matrix import OPERATORS

TOLERANCES = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 5e-3}


def expected_for(query, keys, values, window, score_limit, sinks):
    """Each is [token, head, dimension]."""
    sharing, places = query.shape[1] // keys.shape[1], torch.arange(len(keys))
    keys, values = (one.float().repeat_interleave(sharing, 1) for one in (keys, values))
    scores = torch.einsum("qhd,khd->hqk", query.float(), keys) * 0.2
    scores = score_limit * (scores / score_limit).tanh() if score_limit else scores
    distance = places[-len(query) :, None] - places
    scores = scores.masked_fill((distance < 0) | (distance >= (window or len(keys))), -torch.inf)
    total = scores.logsumexp(2) if sinks is None else scores.logsumexp(2).logaddexp(sinks[:, None])
    return torch.einsum("hqk,khd->qhd", (scores - total[..., None]).exp(), values)


@pytest.mark.parametrize("seed", range(24))
def test_a_mixed_batch(seed):
    """What lies beyond a request's tokens is NaN, so that no use of it can hide."""
    pick = random.Random(seed).choice
    dtype, size, block = pick(list(TOLERANCES)), pick([32, 64, 96, 128]), pick([32, 96, 128, 256])
    kv_heads, sharing, window, score_limit = (
        pick([1, 2]),
        pick([1, 3, 8]),
        pick([0, 0, 1, 50, 600]),
        pick([0.0, 0.0, 3.0]),
    )
    sinks = pick([None, torch.randn(kv_heads * sharing)])
    requests = [(1, 1), (1, pick([128, 513, 1300])), (3, 1100), (pick([7, 64, 150]), 150), (40, 513)]
    table = torch.randperm(len(requests) * 48).view(len(requests), -1).int()
    cache = torch.full((table.numel(), kv_heads, 2, block * size), torch.nan, dtype=dtype)
    starts = [0, *itertools.accumulate(new for new, _length in requests)]
    # As in vLLM, the queries are part of a wider tensor.
    query, expected = torch.randn(starts[-1], kv_heads * sharing + 2, size).to(dtype)[:, :-2], []
    for (new, length), start, blocks in zip(requests, starts, table, strict=False):
        keys, values = torch.randn(2, length, kv_heads, size).to(dtype)
        for number, own_keys, own_values in zip(blocks, keys.split(block), values.split(block), strict=False):
            cache[number, :, 0].unflatten(1, (size, block))[..., : len(own_keys)] = own_keys.permute(1, 2, 0)
            cache[number, :, 1].unflatten(1, (block, size))[:, : len(own_keys)] = own_values.transpose(0, 1)
        expected.append(expected_for(query[start : start + new], keys, values, window, score_limit, sinks))
    result = torch.empty(query.shape, dtype=dtype)
    places = torch.tensor(starts).int(), torch.tensor([length for _new, length in requests]).int(), table
    OPERATORS.attend(
        result, query, cache.view(len(cache), kv_heads, block, -1), *places, 0.2, window, score_limit, sinks
    )
    expected = torch.cat(expected)
    assert ((result - expected).norm(dim=2) / expected.norm(dim=2)).max() < TOLERANCES[dtype]

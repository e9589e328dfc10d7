"""Kernels for linear layers, experts and attention. This module alone can be imported without PyTorch."""

from __future__ import annotations

import functools
from pathlib import Path

# The package's setup.py writes the libraries here, or else this file.
FOLDER = Path(__file__).parent
BUILD_FAILURE = FOLDER / "build_failure.txt"
# What each library needs, as PyTorch names it. The best comes first.
NEEDS = {
    "avx512_vnni": ("avx512_bw", "avx512_dq", "avx512_vl", "avx512_vnni"),
    "avx512": ("avx512_bw", "avx512_dq", "avx512_vl"),
    "avx2": ("avx2", "fma3", "f16c"),
    "neon": ("dot", "fp16_arith"),
}


@functools.cache
def load_operators() -> None:
    """Adds torch.ops.cpuserve, from the best library that this CPU can run."""
    import torch

    has = torch.cpu.get_capabilities()
    best = next((name for name, needs in NEEDS.items() if all(map(has.get, needs))), None)
    if best is None:
        raise RuntimeError("this CPU has neither AVX2 nor Arm's dot product instructions")
    torch.ops.load_library(str(FOLDER / f"{best}.so"))
    register_fake = torch.library.register_fake
    register_fake("cpuserve::multiply", lambda rows, _matrix, layout: rows.new_empty(rows.shape[0], layout[2]))
    register_fake("cpuserve::mix", lambda rows, *_rest: torch.empty_like(rows))


@functools.cache
def problem_with(kernel: str) -> str | None:
    """Returns why that kernel, one of checks.CHECKS, cannot be used on this host, or None if it can."""
    if BUILD_FAILURE.exists():
        return BUILD_FAILURE.read_text(encoding="utf-8")
    from .checks import compare_with_float32

    return compare_with_float32(kernel)

"""The kernel's notations for a set of CPU or NUMA node ids."""

from __future__ import annotations

from collections.abc import Iterable

LARGEST_ID = 65535


def parse_list(text: str) -> set[int]:
    """Read ``0-3,8``. Raises ValueError for anything else."""
    ids: set[int] = set()
    for part in filter(None, text.replace(" ", "").split(",")):
        first, dash, last = part.partition("-")
        low, high = int(first), int(last if dash else first)
        if not low <= high <= LARGEST_ID:
            raise ValueError(f"{part} is not a range of ids")
        ids.update(range(low, high + 1))
    return ids


def parse_mask(text: str) -> set[int]:
    """Read a hexadecimal mask such as ``0000003f,0000003f``."""
    mask = int(text.replace(",", ""), 16)
    return {bit for bit in range(mask.bit_length()) if mask >> bit & 1}


def format_list(ids: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(ids):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)

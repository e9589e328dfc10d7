"""Sizes and lengths as people type them, and as plans print them."""

from __future__ import annotations

import re

MIB = 1 << 20
GIB = 1 << 30
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}
POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(value: object) -> int:
    """Bytes. As with RAM, every unit is a power of 1024; a bare number is GiB."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])i?b?|(b|bytes))?", str(value).strip().lower())
    if not match:
        raise ValueError("write a size such as 16GiB, 512MiB or 1.5 (GiB)")
    size = int(float(match[1]) * (1 if match[3] else 1024 ** POWERS[match[2] or "g"]))
    if size <= 0:
        raise ValueError("a size must be above zero; leave it unset to have it planned")
    return size


def parse_engine_number(text: str) -> int:
    """A number as engines write them, where 8k is 8000 and 8K is 8192."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)([kmgtKMGT])|(\d{1,20})", text.strip())
    if not match:
        raise ValueError("write a whole number")
    if match[3]:
        return int(match[3])
    return int(float(match[1]) * (1024 if match[2].isupper() else 1000) ** POWERS[match[2].lower()])


def format_size(size: int) -> str:
    if abs(size) < GIB:
        return f"{size / MIB:.0f} MiB"
    return f"{size / GIB:.{0 if size % GIB == 0 or size >= 100 * GIB else 1}f} GiB"


def format_time(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    seconds = milliseconds / 1000
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.{0 if seconds >= 20 else 1}f} s"


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, step: int) -> int:
    return ceil_div(number, step) * step

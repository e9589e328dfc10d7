"""Architecture and vector instructions, from /proc/cpuinfo."""

from __future__ import annotations

import re

from .._contracts.host import Processor
from .tree import Tree

# Engines compile their AVX-512 kernels for all four, so a CPU that lacks one counts as AVX2.
AVX512 = {"avx512f", "avx512vl", "avx512bw", "avx512dq"}
BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16", "zvfbfwma"}
REPORTED_FLAGS = (
    AVX512
    | BF16_FLAGS
    | {"avx2", "avx_vnni", "avx512_vnni", "amx_tile", "neon", "asimd", "asimddp", "asimdhp", "i8mm", "sve", "sve2"}
    | {"vx", "vxe", "v", "zvfhmin", "zvfbfmin"}
)
T_HEAD_VENDOR = "0x5b7"


def read_isa(tree: Tree) -> Processor:
    fields = _fields(tree)
    first = {key: values[0] for key, values in fields.items()}
    flags = _common_flags(fields)
    arch = tree.text("proc/sys/kernel/arch") or _arch(first, flags)
    power = re.match(r"POWER(\d+)", first.get("cpu", ""))
    generation = int(power[1]) if power else 0
    known = bool(arch and (flags or power))
    return {
        "arch": arch,
        "isa": _isa(flags, first, generation) if known else None,
        "native_bf16": bool(flags & BF16_FLAGS or generation >= 10) if known else None,
        "cpu_flags": sorted(flags & REPORTED_FLAGS) if known else None,
        "cpu_model": first.get("model name") or first.get("cpu") or first.get("uarch"),
    }


def _fields(tree: Tree) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for line in tree.lines("proc/cpuinfo"):
        key, colon, value = line.partition(":")
        if colon:
            fields.setdefault(key.strip().lower(), []).append(value.strip())
    return fields


def _common_flags(fields: dict[str, list[str]]) -> set[str]:
    """Only what every core has counts: a thread may run on any of them."""
    per_core = [set(line.split()) for line in set(fields.get("flags") or fields.get("features") or [])]
    per_core += [_riscv_extensions(line) for line in set(fields.get("isa", []))]
    return set.intersection(*per_core) if per_core else set()


def _riscv_extensions(isa: str) -> set[str]:
    letters, *named = isa.lower().split("_")
    return set(letters[len("rv64") :]) | set(named)


def _arch(first: dict[str, str], flags: set[str]) -> str | None:
    if first.get("isa", "").startswith("rv"):
        return "riscv" + first["isa"][2:4]
    if "S390" in first.get("vendor_id", ""):
        return "s390x"
    if first.get("cpu", "").startswith("POWER"):
        return "ppc64le"
    if "flags" in first:
        return "x86_64" if flags & {"lm", "avx2"} else "i686"
    if "features" in first:
        return "aarch64" if flags & {"asimd", "fp"} else "arm"
    return None


def _isa(flags: set[str], first: dict[str, str], power_generation: int) -> str:
    # T-Head's C910 and C920 advertise "v" for the 0.7.1 draft, which RVV 1.0 code cannot run on.
    draft_vector = first.get("mvendorid") == T_HEAD_VENDOR and first.get("marchid", "0x0") == "0x0"
    best_first = {
        "amx": flags >= AVX512 | {"amx_tile", "amx_bf16"},
        "avx512": flags >= AVX512,
        "avx2": "avx2" in flags,
        "sve": "sve" in flags,
        "neon": bool(flags & {"asimd", "neon"}),
        "rvv": "v" in flags and not draft_vector,
        "vsx": power_generation >= 7,
        "vxe": "vxe" in flags,
    }
    return next((name for name, present in best_first.items() if present), "none")

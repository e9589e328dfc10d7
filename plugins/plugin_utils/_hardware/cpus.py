"""The catalogue of server CPUs in cpus.csv, and the nearest guess for a CPU that it lacks."""

from __future__ import annotations

import csv
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from .families import FAMILIES, GB, Family

# A cloud publishes no clock for the parts that are made for it.
USUAL_BASE_GHZ = 2.5
# The instruction set, whether it has bfloat16, and whether it is AMD's -> a common part of that kind.
STAND_INS = {
    ("amx", True, False): "Xeon 8468",
    ("avx512", True, True): "EPYC 9554",
    ("avx512", True, False): "EPYC 9554",
    ("avx512", False, False): "Xeon 6338",
    ("avx2", False, True): "EPYC 7713",
    ("sve", True, False): "Graviton3",
    ("neon", True, False): "Graviton3",
    ("sve", False, False): "Graviton2",
    ("neon", False, False): "Graviton2",
}


class Cpu(NamedTuple):
    """One socket."""

    name: str
    family: Family
    cores: int
    # With all cores busy.
    hertz: float
    # The rated bytes a second, with every memory channel filled.
    bandwidth: float
    dies: int = 1
    # The NUMA nodes that its cloud divides it into.
    nodes: int = 1
    sources: tuple[str, ...] = ()


@cache
def catalogue() -> dict[str, Cpu]:
    with Path(__file__).with_name("cpus.csv").open(encoding="utf-8") as file:
        return {row["name"]: _cpu(row) for row in csv.DictReader(file)}


@lru_cache(maxsize=256)
def find_cpu(model: str) -> Cpu | None:
    """From a name as a person or /proc/cpuinfo writes it: "xeon 8480+", "Intel(R) Xeon(R) Platinum 8480+"."""
    words = re.findall(r"[a-z0-9][a-z0-9+-]*", re.sub(r"graviton[ -]", "graviton", model.lower()))
    # Intel and AMD use some of the same numbers.
    others = "Xeon" if {"amd", "epyc"} & set(words) else "EPYC" if {"intel", "xeon"} & set(words) else " "
    if {"ryzen", "threadripper", "core", "opteron"} & set(words) and not {"epyc", "xeon"} & set(words):
        return None
    found = [cpu for word in words for cpu in _by_number().get(word, ()) if not cpu.name.startswith(others)]
    return found[0] if len(found) == 1 else None


def stand_in(model: str | None, isa: str | None, has_bf16: bool) -> Cpu:
    is_amd = bool(re.search("amd|epyc", model or "", re.IGNORECASE))
    name = STAND_INS.get((str(isa), has_bf16, is_amd)) or STAND_INS.get((str(isa), has_bf16, False))
    if name:
        return catalogue()[name]
    return Cpu("", FAMILIES["broadwell" if isa in ("avx2", "avx512", "amx") else "other"], 32, 2.6e9, 100 * GB)


@cache
def _by_number() -> dict[str, list[Cpu]]:
    found: dict[str, list[Cpu]] = {}
    for name, cpu in catalogue().items():
        found.setdefault(name.split()[-1].lower(), []).append(cpu)
    return found


def _cpu(row: dict[str, str]) -> Cpu:
    family, base = FAMILIES[row["family"]], float(row["base_ghz"] or USUAL_BASE_GHZ)
    return Cpu(
        name=row["name"],
        family=family,
        cores=int(row["cores"]),
        hertz=max(base, (base + family.boost_ghz) / 2) * 1e9,
        bandwidth=int(row["gb_per_second"]) * GB,
        dies=int(row["dies"] or 1),
        nodes=int(row["nodes"] or 1),
        sources=tuple(row["sources"].split()),
    )

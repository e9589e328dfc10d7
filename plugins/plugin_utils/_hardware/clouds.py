"""Cloud instance types, whose names say how much of which CPU they own."""

from __future__ import annotations

import re
from typing import NamedTuple

from .cpus import Cpu, catalogue

# A series -> its CPU, and the vCPUs in one physical core.
AWS = {
    "5": ("Xeon 8259CL", 2),
    "6i": ("Xeon 8375C", 2),
    "7i": ("Xeon 8488C", 2),
    "8i": ("Xeon 6975P-C", 2),
    "6a": ("EPYC 7R13", 2),
    "7a": ("EPYC 9R14", 1),
    "8a": ("EPYC 9R45", 1),
    "6g": ("Graviton2", 1),
    "7g": ("Graviton3", 1),
    "8g": ("Graviton4", 1),
}
GOOGLE = {"c3": "Xeon 8481C", "c4": "Xeon 8581C", "c3d": "EPYC 9B14", "n2d": "EPYC 7B13"}
AZURE = {"v5": "Xeon 8370C", "v6": "Xeon 8573C", "av5": "EPYC 7763"}
# GiB for each vCPU. Where series differ, this is the least.
MEMORY = {"c": 2, "m": 4, "r": 8, "standard": 3.75, "highmem": 7.75, "d": 4, "e": 8}
# The firmware and the kernel keep the rest.
USABLE_MEMORY = 0.96


class InstanceType(NamedTuple):
    cpu: Cpu
    cores: int
    memory_bytes: int


def find_instance_type(name: str) -> InstanceType | None:
    name = name.strip().lower()
    if (aws := re.fullmatch(r"([cmr])(\d[iag]?)[dn]*\.(?:(\d{1,2})?(x))?large", name)) and aws[2] in AWS:
        cpu, threads = AWS[aws[2]]
        return _sized(cpu, 4 * int(aws[3] or 1) if aws[4] else 2, threads, aws[1])
    if (google := re.fullmatch(r"(\w+)-(standard|highmem)-(\d{1,3})", name)) and google[1] in GOOGLE:
        return _sized(GOOGLE[google[1]], int(google[3]), 2, google[2])
    azure = re.fullmatch(r"(?:standard_)?([de])(\d{1,3})(a?)d?s_(v\d)", name)
    if azure and azure[3] + azure[4] in AZURE:
        return _sized(AZURE[azure[3] + azure[4]], int(azure[2]), 2, azure[1])
    return None


def _sized(cpu: str, vcpus: int, threads: int, kind: str) -> InstanceType:
    return InstanceType(catalogue()[cpu], max(1, vcpus // threads), int(vcpus * MEMORY[kind] * USABLE_MEMORY * 2**30))

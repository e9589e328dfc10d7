"""What one core of each CPU design can do. docs/buying.md names the sources."""

from __future__ import annotations

from typing import NamedTuple

GB = 10**9


class Family(NamedTuple):
    arch: str
    isa: str
    # The most operations in one cycle, by number format. 0 means that the core has no instruction for it.
    float32: int
    bfloat16: int
    # In vector instructions. AMX's tiles do twice their bfloat16 rate.
    int8: int
    # The top clock of its usual parts. With all cores busy, a part runs about halfway between its base clock and this.
    boost_ghz: float
    # What one core can read from memory, in GB a second.
    core_reads: float
    # The same for one of AMD's dies, whose cores share one link to memory.
    die_reads: float | None = None


FAMILIES = {
    "broadwell": Family("x86_64", "avx2", 32, 0, 42, 3.2, 10),
    "skylake": Family("x86_64", "avx512", 64, 0, 85, 3.2, 12),
    "cascade-lake": Family("x86_64", "avx512", 64, 0, 256, 3.3, 12),
    "ice-lake": Family("x86_64", "avx512", 64, 0, 256, 3.5, 15),
    "sapphire-rapids": Family("x86_64", "amx", 64, 1024, 256, 3.7, 10),
    "emerald-rapids": Family("x86_64", "amx", 64, 1024, 256, 3.9, 10),
    "granite-rapids": Family("x86_64", "amx", 64, 1024, 256, 3.9, 15),
    "zen2": Family("x86_64", "avx2", 32, 0, 42, 3.3, 20, 40),
    "zen3": Family("x86_64", "avx2", 32, 0, 64, 3.6, 25, 40),
    "zen4": Family("x86_64", "avx512", 32, 64, 128, 3.8, 30, 40),
    "zen5": Family("x86_64", "avx512", 64, 128, 256, 4.2, 35, 55),
    "neoverse-n1": Family("aarch64", "neon", 16, 0, 64, 2.5, 18),
    "neoverse-v1": Family("aarch64", "sve", 32, 128, 256, 2.6, 20),
    "neoverse-v2": Family("aarch64", "sve", 32, 128, 256, 2.8, 20),
    "other": Family("", "none", 8, 0, 8, 2.5, 5),
}

"""Lets a replica start in a container whose memory limit is filled by cached files.

vLLM refuses a KV cache that is larger than the free memory. On a NUMA node it counts cached files as free, but under a
cgroup's limit it counts them as used, though the kernel gives them up in the same way. Reading the weights fills it.

This goes when vllm/utils/cpu_resource_utils.py reads memory.stat. vLLM 0.36.0 still does not.
"""

from __future__ import annotations

from pathlib import Path

from vllm.utils import cpu_resource_utils

CGROUP = Path("/sys/fs/cgroup")


def cached_bytes() -> int:
    # Under cgroup v1, only the totals include the container's units. Shared memory is on neither of these lists.
    for file, prefix in ((CGROUP / "memory.stat", ""), (CGROUP / "memory/memory.stat", "total_")):
        if file.exists():
            counts = dict(map(str.split, file.read_text().splitlines()))
            return sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return 0


def register() -> None:
    charged = cpu_resource_utils.get_cgroup_memory_usage

    def used() -> int | None:
        usage = charged()
        return usage and max(0, usage - cached_bytes())

    cpu_resource_utils.get_cgroup_memory_usage = used

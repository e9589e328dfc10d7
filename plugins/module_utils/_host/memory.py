"""Installed memory, and the part of it that is set aside as huge pages."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .topology import NODE
from .tree import Tree


@dataclass(frozen=True)
class Memory:
    total: int | None
    huge_pages: int

    @property
    def usable(self) -> int | None:
        """Engines allocate ordinary pages, so reserved huge pages are lost to them."""
        return None if self.total is None else max(0, self.total - self.huge_pages)


def host_memory(tree: Tree) -> Memory:
    return _memory(tree, "proc/meminfo", "sys/kernel/mm/hugepages")


def available_memory(tree: Tree) -> int:
    """What a new program could take now, without swapping."""
    return _meminfo(tree, "proc/meminfo").get("MemAvailable", 0)


def node_memory(tree: Tree, node: int) -> Memory:
    return _memory(tree, f"{NODE}/node{node}/meminfo", f"{NODE}/node{node}/hugepages")


def transparent_huge_pages(tree: Tree) -> str | None:
    chosen = re.search(r"\[(\w+)\]", tree.text("sys/kernel/mm/transparent_hugepage/enabled") or "")
    return chosen[1] if chosen else None


def _memory(tree: Tree, meminfo: str, pools: str) -> Memory:
    values = _meminfo(tree, meminfo)
    # meminfo's page count covers the default size alone; the pool folders cover every size.
    in_pools = sum(
        int(size[1]) * 1024 * (tree.number(f"{pools}/{name}/nr_hugepages") or 0)
        for name in tree.children(pools)
        if (size := re.fullmatch(r"hugepages-(\d+)kB", name))
    )
    default_size = _meminfo(tree, "proc/meminfo").get("Hugepagesize", 0)
    reserved = in_pools or values.get("Hugetlb") or values.get("HugePages_Total", 0) * default_size
    return Memory(values.get("MemTotal"), reserved)


def _meminfo(tree: Tree, name: str) -> dict[str, int]:
    rows = re.findall(r"(\w+):[ \t]+(\d+)( kB)?", tree.text(name) or "")
    return {key: int(number) * (1024 if unit else 1) for key, number, unit in rows}

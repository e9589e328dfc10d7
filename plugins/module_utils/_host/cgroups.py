"""The limits that control groups, v1 or v2, would put on a service."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from .tree import Tree

UNIFIED = ""  # v2 has no controller name in /proc/PID/cgroup
V1_UNLIMITED = 1 << 62


@dataclass(frozen=True)
class Limits:
    cpus: set[int] | None
    memory_nodes: set[int] | None
    memory_bytes: int | None
    cpu_quota: float | None


@dataclass(frozen=True)
class Mount:
    root: str
    point: str
    controllers: frozenset[str]


def read_limits(tree: Tree) -> Limits:
    paths, mounts = _service_paths(tree), _mounts(tree)
    cpuset, memory, cpu = (_ancestry(name, paths, mounts) for name in ("cpuset", "memory", "cpu"))
    # memory.high does not kill, but a service that is held above it stalls.
    memory_files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    sizes = (tree.number(f"{folder}/{name}") for folder in memory for name in memory_files)
    return Limits(
        cpus=_allowed(tree, cpuset, "cpus"),
        memory_nodes=_allowed(tree, cpuset, "mems"),
        memory_bytes=min((size for size in sizes if size is not None and 0 <= size < V1_UNLIMITED), default=None),
        cpu_quota=min(filter(None, (_quota(tree, folder) for folder in cpu)), default=None),
    )


def _service_paths(tree: Tree) -> dict[str, str]:
    """Controller -> the group that a service would start in."""
    if tree.text("proc/1/comm") == "systemd" or tree.path("run/systemd/system").is_dir():
        # The login's own group is irrelevant: units start in system.slice, below PID 1's root.
        init = _membership(tree, "1") or dict.fromkeys([UNIFIED, *_membership(tree, "self")], "/")
        return {name: path.removesuffix("/init.scope").rstrip("/") + "/system.slice" for name, path in init.items()}
    paths = _membership(tree, "self")
    cpuset = tree.text("proc/self/cpuset")
    return paths or ({"cpuset": cpuset, UNIFIED: cpuset} if cpuset else {UNIFIED: "/"})


def _membership(tree: Tree, pid: str) -> dict[str, str]:
    rows = (line.split(":", 2) for line in tree.lines(f"proc/{pid}/cgroup"))
    return {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}


def _mounts(tree: Tree) -> list[Mount]:
    rows = []
    for line in tree.lines("proc/self/mountinfo"):
        before, after = (half.split() for half in line.partition(" - ")[::2])
        if len(before) >= 5 and len(after) >= 3:
            rows.append((before[3], before[4], after[0], after[2]))
    if not rows:
        rows = [("/", row[1], row[2], row[3]) for row in map(str.split, tree.lines("proc/mounts")) if len(row) >= 4]
    mounts = [
        Mount(_unescape(root), _unescape(point), frozenset(options.split(",") if kind == "cgroup" else [UNIFIED]))
        for root, point, kind, options in rows
        if kind in ("cgroup", "cgroup2")
    ]
    return mounts or _customary_mounts(tree)


def _customary_mounts(tree: Tree) -> list[Mount]:
    base = "/sys/fs/cgroup"
    v1 = [Mount("/", f"{base}/{name}", frozenset(name.split(","))) for name in tree.children(base)]
    return [*v1, Mount("/", base, frozenset([UNIFIED]))]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _ancestry(controller: str, paths: dict[str, str], mounts: list[Mount]) -> list[str]:
    """The service's folder and those above it. A controller that v1 holds is absent from v2."""
    for name in (controller, UNIFIED):
        mount = next((mount for mount in mounts if name in mount.controllers), None)
        if mount and name in paths:
            group = PurePosixPath("/", paths[name])
            # A container's mount shows only its own branch of the hierarchy.
            below = group.relative_to(mount.root if group.is_relative_to(mount.root) else "/")
            if ".." in below.parts:
                return [mount.point]
            return [f"{mount.point}/{folder}" for folder in (below, *below.parents)]
    return []


def _allowed(tree: Tree, folders: list[str], what: str) -> set[int] | None:
    """The nearest effective set has every ancestor's limit in it already."""
    for folder in folders:
        for name in (f"cpuset.{what}.effective", f"cpuset.effective_{what}", f"cpuset.{what}", what):
            ids = tree.ids(f"{folder}/{name}")
            if ids:
                return ids
    return None


def _quota(tree: Tree, folder: str) -> float | None:
    words = (tree.text(f"{folder}/cpu.max") or "").split() or [
        tree.text(f"{folder}/cpu.cfs_{name}_us") or "" for name in ("quota", "period")
    ]
    if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
        return int(words[0]) / int(words[1])
    return None

"""speed.json, in which a host keeps its calibrations and its latest benchmarks."""

from __future__ import annotations

import json
import time

from .._base import paths
from .._base.system import to_json, write_text
from .._contracts.host import SPEED_FORMAT_VERSION, BenchmarkedLevel, Calibration, MeasuredSpeed
from .tree import Tree

# The newest of each kind. All of them travel with the host's facts.
MOST_KEPT = 8


def read_measured(tree: Tree) -> MeasuredSpeed | None:
    """A file that is damaged, or from a newer release, counts as none: it only refines predictions."""
    try:
        stored: MeasuredSpeed = json.loads(tree.text(str(paths.SPEED)) or "")
        is_sound = all(isinstance(entry, dict) for entry in [] + stored["calibrations"] + stored["benchmarks"])
        return stored if is_sound and stored["format_version"] == SPEED_FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError):
        return None


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def keep_calibration(found: Calibration) -> None:
    measured = _stored()
    others = [
        one
        for one in measured["calibrations"]
        if any(one.get(key) != found.get(key) for key in ("cpu", "kernels", "widths", "threads"))
    ]
    measured["calibrations"] = [found, *others][:MOST_KEPT]
    write_text(paths.SPEED, to_json(measured))


def keep_benchmark(conditions: dict[str, str], levels: list[BenchmarkedLevel]) -> None:
    measured = _stored()
    others = [one for one in measured["benchmarks"] if one.get("conditions") != conditions]
    measured["benchmarks"] = [{"conditions": conditions, "date": today(), "levels": levels}, *others[: MOST_KEPT - 1]]
    write_text(paths.SPEED, to_json(measured))


def _stored() -> MeasuredSpeed:
    return read_measured(Tree("/")) or {"format_version": SPEED_FORMAT_VERSION, "calibrations": [], "benchmarks": []}

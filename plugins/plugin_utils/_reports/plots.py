"""The geometry of a small line plot, for a template to print as SVG. A page then needs no script."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 56, 344, 12, 168
TICKS = 4
# Labels nearer than this would overlap.
LABEL_WIDTH = 26


@dataclass(frozen=True)
class Plot:
    """Every number is a position in the picture."""

    title: str
    left: int
    right: int
    levels: dict[int, float]
    ticks: dict[str, float]
    target: float | None
    lines: dict[str, list[tuple[float, float]]]
    # The outline of the first line's range.
    band: list[tuple[float, float]]
    limit: float | None
    # What a level is.
    across: str = "requests at once"


def line_plot(
    title: str,
    lines: Mapping[str, Sequence[tuple[int, float]]],
    target: float | None = None,
    uncertainty: float = 1,
    limit: int | None = None,
) -> Plot:
    levels = sorted({level for points in lines.values() for level, _value in points})
    highest = max(target or 0, *(value * uncertainty for points in lines.values() for _level, value in points)) or 1
    unit = 10.0 ** math.floor(math.log10(highest / TICKS))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor * TICKS >= highest)

    def across(level: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * level / levels[-1], 1)

    def up(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / (step * TICKS), 1)

    labelled: list[int] = []
    for level in dict.fromkeys(filter(None, (limit, levels[0], *reversed(levels)))):
        labelled += [level] * all(abs(across(level) - across(other)) >= LABEL_WIDTH for other in labelled)
    first = sorted(next(iter(lines.values()))) if uncertainty > 1 else []
    return Plot(
        title=title,
        left=LEFT,
        right=RIGHT,
        levels={level: across(level) for level in sorted(labelled)},
        ticks={f"{step * tick:g}": up(step * tick) for tick in range(TICKS + 1)},
        target=up(target) if target else None,
        lines={
            label: [(across(level), up(value)) for level, value in sorted(points)] for label, points in lines.items()
        },
        band=[
            *((across(level), up(value * uncertainty)) for level, value in first),
            *((across(level), up(value / uncertainty)) for level, value in reversed(first)),
        ],
        limit=across(limit) if limit else None,
    )

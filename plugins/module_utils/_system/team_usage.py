"""Reads who used what from the engines' logs on disk, and from pages of metrics, whose names are our own."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import read_record, read_text
from .._contracts.load import USAGE_FORMAT_VERSION, RefusalsFile, TeamUsage
from .metrics import Metrics

REQUESTS, TOKENS = "cpuserve_team_requests_total", "cpuserve_team_tokens_total"
WAIT, REFUSALS = "cpuserve_team_wait_seconds_total", "cpuserve_team_refusals_total"


def usage_in(page: Metrics) -> list[TeamUsage]:
    pairs = {(labels["team"], labels["model"]) for name in (REQUESTS, REFUSALS) for labels in page.series(name)}
    return [
        TeamUsage(
            team=team,
            model=model,
            requests=int(page.total(REQUESTS, team=team, model=model)),
            wait_seconds=page.total(WAIT, team=team, model=model),
            prompt_tokens=int(page.total(TOKENS, team=team, model=model, kind="prompt")),
            answer_tokens=int(page.total(TOKENS, team=team, model=model, kind="answer")),
            refusals=int(page.total(REFUSALS, team=team, model=model)),
        )
        for team, model in sorted(pairs)
    ]


def stored_usage() -> Iterator[TeamUsage]:
    """What every engine that has run here has counted. In each log, a team and model's last line has its totals."""
    # The engines' user owns the folder, so a link or a pipe is not opened.
    for path in (path for path in sorted(paths.USAGE.glob("*.jsonl")) if path.is_file() and not path.is_symlink()):
        totals = {}
        for line in (read_text(path) or "").splitlines():
            with suppress(ValueError, KeyError, TypeError, OverflowError):  # the first, or one that was cut short
                row = json.loads(line)
                if "format_version" in row and row["format_version"] > USAGE_FORMAT_VERSION:
                    raise OperatorError(f"{path} is from a newer cpuserve.llm. Upgrade the collection.")
                totals[row["team"], row["model"]] = TeamUsage(
                    team=str(row["team"]),
                    model=str(row["model"]),
                    requests=int(row["requests"]),
                    wait_seconds=float(row["wait_seconds"]),
                    prompt_tokens=int(row["prompt_tokens"]),
                    answer_tokens=int(row["answer_tokens"]),
                    refusals=0,
                )
        yield from totals.values()


def refusals_so_far(page: str) -> list[TeamUsage]:
    """Those on the page of the host gateway's present worker, and those of the workers before it."""
    stored = cast("RefusalsFile | None", read_record(paths.REFUSALS, USAGE_FORMAT_VERSION))
    counts = [*stored["earlier"].items()] if stored else []
    if stored and stored["worker"] != page.partition("\n")[0]:
        counts += stored["latest"].items()
    return usage_in(Metrics("\n".join([page, *(f"{series} {count}" for series, count in counts)])))


def harmful_requests(page: Metrics) -> int:
    """How many a gateway has refused because they had broken an engine."""
    return int(page.total(REFUSALS, status="422"))


def added_up(rows: Iterable[TeamUsage]) -> list[TeamUsage]:
    groups: dict[tuple[str, str], list[TeamUsage]] = {}
    for row in rows:
        groups.setdefault((row["team"], row["model"]), []).append(row)
    return [
        TeamUsage(
            team=team,
            model=model,
            requests=sum(row["requests"] for row in own),
            wait_seconds=round(sum(row["wait_seconds"] for row in own), 3),
            prompt_tokens=sum(row["prompt_tokens"] for row in own),
            answer_tokens=sum(row["answer_tokens"] for row in own),
            refusals=sum(row["refusals"] for row in own),
        )
        for (team, model), own in sorted(groups.items())
    ]

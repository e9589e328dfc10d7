"""Reads who used what from the pages of metrics that engines and gateways keep. Their names are our own."""

from __future__ import annotations

from collections.abc import Iterable

from .._contracts.load import TeamUsage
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

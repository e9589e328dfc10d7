"""The ranking of vllm_candidates: one table, one plot, and the variables for each kind of host's winner."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from ...module_utils._contracts.reports import Candidate, CandidateFit, Ranking
from .._base.templates import render
from .._base.units import format_size, format_time
from .._fleet.ranking import is_suitable
from .._settings.service import DEFAULT_ENGINE
from .output import columns, grouped, some_hosts

FIGURES = ("MEMORY", "FIRST TOKEN", "PER TOKEN", "REQUESTS/MIN", "P95 FIRST TOKEN", "RANGE")
HEADINGS = ("HOSTS", "MODEL", "RUNS AS", "LAYOUT", "TOOLS", *FIGURES)
CAPTION = (
    "Each model has its best settings. The first two times are a lone request's. REQUESTS/MIN is the most that one "
    "host serves within the targets for nine in ten, "
    "and P95 is the wait at that load. The order says nothing of quality."
)
LOSSY = "changes answers, and deploy measures by how much."
LEFT, RIGHT, ROW = 330, 940, 26


@dataclass(frozen=True)
class Winner:
    hosts: str
    variables: str


def ranking_text(rankings: list[Ranking]) -> str:
    parts = [columns(HEADINGS, list(_rows(rankings)), FIGURES), CAPTION, *_refusals(rankings)]
    return "\n".join([*parts, *(f"\n# For {one.hosts}\n{one.variables}" for one in map(_winner, rankings))])


def ranking_page(rankings: list[Ranking]) -> str:
    rates = [
        (one["model"], kind, one["fit"]["requests_per_minute"])
        for kind, ranking in enumerate(rankings)
        for one in ranking["candidates"]
        if "fit" in one and one["fit"]["requests_per_minute"]
    ]
    powers = [math.log10(rate) for _model, _kind, rate in rates] or [0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def across(power: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (power - low) / (high - low), 1)

    rows = {model: ROW * (index + 1) for index, model in enumerate(dict.fromkeys(rate[0] for rate in rates))}
    return render(
        "vllm",
        "candidates.html.j2",
        table=[HEADINGS, *_rows(rankings)],
        caption=CAPTION,
        refusals=_refusals(rankings),
        winners=list(map(_winner, rankings)),
        kinds=[f"{some_hosts(one['hosts'], 1)} ({one['hardware']})" for one in rankings],
        rows=rows,
        left=LEFT,
        right=RIGHT,
        bottom=ROW * (len(rows) + 1),
        ticks={f"{10.0**power:g}": across(power) for power in range(low, high + 1)},
        dots=[(kind, across(math.log10(rate)), rows[model], f"{rate:.3g}") for model, kind, rate in rates],
    )


def _rows(rankings: list[Ranking]) -> Iterator[list[str]]:
    for ranking in rankings:
        for place, one in enumerate(ranking["candidates"]):
            cells = _cells(one["fit"]) if "fit" in one else ["refused", *[""] * (len(HEADINGS) - 3)]
            yield ["" if place else some_hosts(ranking["hosts"], 1), one["model"], *cells]


def _cells(fit: CandidateFit) -> list[str]:
    numbers = fit["dtype"] if fit["weight_format"] == "native" else fit["weight_format"]
    return [
        numbers if fit["engine"] == DEFAULT_ENGINE else fit["engine"],
        f"{fit['replicas']} x {fit['cores']} cores",
        "yes" if fit["calls_tools"] else "no",
        format_size(fit["memory_bytes"]),
        format_time(fit["first_token_ms"]),
        format_time(fit["per_token_ms"]) if fit["per_token_ms"] else "-",
        f"{fit['requests_per_minute']:.{1 if fit['requests_per_minute'] < 100 else 0}f}"
        if fit["requests_per_minute"]
        else "none",
        format_time(fit["first_token_p95_ms"]) if fit["first_token_p95_ms"] else "-",
        f"x{fit['uncertainty']:g}",
    ]


def _refusals(rankings: list[Ranking]) -> list[str]:
    def text(one: Candidate) -> str:
        return one["refusal"] if one["model"] in one["refusal"] else f"{one['model']}: {one['refusal']}"

    said = {
        host: [text(one) for one in own["candidates"] if "refusal" in one] for own in rankings for host in own["hosts"]
    }
    return grouped(said)


def _winner(ranking: Ranking) -> Winner:
    hosts, first = f"{some_hosts(ranking['hosts'])} ({ranking['hardware']})", ranking["candidates"][0]
    if not is_suitable(first):
        return Winner(hosts, "# No candidate fits, meets the targets and, for an agent, calls tools.")
    variables = yaml.safe_dump({"vllm_model": first["model"], **first["fit"]["variables"]}, sort_keys=False).strip()
    return Winner(
        hosts, variables + (f"\n# {first['fit']['weight_format']} {LOSSY}" * ("int" in first["fit"]["weight_format"]))
    )

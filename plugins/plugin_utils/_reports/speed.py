"""Predicted speed and the hosts that a demand needs: for the terminal, and for the plan's page."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from ...module_utils._contracts.plan import Level, Service
from ...module_utils._contracts.reports import DemandVerdict, KindCount
from .._analysis.supply import Kind, demand_verdicts, kinds_by_model
from .._base.units import format_time
from .._fleet.arrivals import Waits, capacity_per_minute, random_arrivals, waits_for
from .output import columns, grouped, some_hosts
from .plots import Plot, line_plot
from .table import Hosts

SPEED_HEADINGS = ("HOSTS", "BASIS", "AT ONCE", "TOKENS/S", "FIRST TOKEN", "PER TOKEN", "REQUEST", "COST/M TOKENS")
COUNT_HEADINGS = ("HOSTS LIKE", "CPU", "NEEDED", "RANGE", "WITH A SPARE", "COST/HOUR", "COST/M TOKENS")
TIMES = {"first_token_ms": "the first token", "per_token_ms": "each token", "request_ms": "the whole request"}
LONG_WAIT_MS = 60_000


@dataclass(frozen=True)
class KindView:
    hosts: str
    hardware: str
    origin: str
    plots: list[Plot]


@dataclass(frozen=True)
class ModelView:
    """One served model. A table is its headings and then its rows."""

    name: str
    speeds: list[list[str]]
    remarks: list[str]
    verdict: str | None
    counts: list[list[str]]
    kinds: list[Kind]

    @property
    def pictures(self) -> list[KindView]:
        return [
            KindView(some_hosts(list(kind.services)), kind.hardware, kind.service["speed"]["origin"], _plots(kind))
            for kind in self.kinds
        ]


@dataclass(frozen=True)
class FleetForecast:
    models: list[ModelView]
    demand: dict[str, DemandVerdict]


def fleet_forecast(hosts: Hosts) -> FleetForecast:
    kinds = kinds_by_model({name: plan for name, host in hosts.items() if (plan := host.get("plan"))})
    verdicts = demand_verdicts(kinds)
    return FleetForecast([_model(name, own, verdicts.get(name)) for name, own in kinds.items()], verdicts)


def forecast_text(forecast: FleetForecast) -> str:
    parts = []
    for model in forecast.models:
        parts += [f"Predicted speed of {model.name}, alone and at the gateway's limit:"]
        parts += [columns(model.speeds[0], model.speeds[1:], SPEED_HEADINGS[2:]), *model.remarks, ""]
        if model.verdict:
            parts += [model.verdict, columns(model.counts[0], model.counts[1:], COUNT_HEADINGS[2:]), ""]
    return "\n".join(parts).rstrip()


def _model(name: str, kinds: list[Kind], verdict: DemandVerdict | None) -> ModelView:
    speeds = [list(SPEED_HEADINGS), *(row for kind in kinds for row in _speed_rows(kind))]
    counts = [list(COUNT_HEADINGS), *map(_count_row, verdict["kinds"])] if verdict else []
    if not any("host_price" in kind.plan for kind in kinds):
        speeds, counts = [row[:-1] for row in speeds], [row[:-2] for row in counts]
    remarks = grouped({host: said for kind in kinds if (said := _remarks(kind)) for host in kind.services})
    return ModelView(name, speeds, remarks, _verdict(verdict, kinds[0]) if verdict else None, counts, kinds)


def _speed_rows(kind: Kind) -> list[list[str]]:
    speed = kind.service["speed"]
    names = [some_hosts(list(kind.services), 1), f"{speed['basis']}, within x{speed['uncertainty']:g}"]
    shown = [level for level in speed["levels"] if level["requests"] in (1, kind.requests)]
    return [
        [
            *(names if level is shown[0] else ["", ""]),
            *level_cells(level),
            _money(kind.cost_of_a_million(level["tokens_per_second"])) if level is shown[-1] else "",
        ]
        for level in shown
    ]


def level_cells(level: Level) -> list[str]:
    answer = [format_time(level["first_token_ms"]), format_time(level["per_token_ms"])]
    return [
        str(level["requests"]),
        f"{level['tokens_per_second']:.{0 if level['tokens_per_second'] >= 100 else 1}f}",
        *(answer if level["per_token_ms"] else ["-", "-"]),
        format_time(level["request_ms"]),
    ]


def _remarks(kind: Kind) -> list[str]:
    service, speed = kind.service, kind.service["speed"]
    wait, remarks = speed["levels"][0]["first_token_ms"], [speed["origin"]] * (speed["basis"] == "guess")
    if wait > LONG_WAIT_MS and "latency_targets" not in service:
        remarks.append(
            f"Even alone, a {service['workload']} request waits about {format_time(wait)} for its first token. "
            "Set vllm_latency_targets to see what would help."
        )
    if speed["levels"][0]["per_token_ms"]:
        rate = capacity_per_minute(service)
        half, most = (format_time(_waits(service, percent).p95_ms) for percent in (50, 80))
        remarks.append(
            f"Its capacity is {round(rate, 1):g} requests a minute. If they arrive at random, 95% get a first token "
            f"within {half} at half of that, and within {most} at 80%."
        )
    if "first_turn_ms" in speed:
        first, later = format_time(speed["first_turn_ms"]), format_time(speed["later_turn_ms"])
        remarks.append(f"Alone, a first turn waits {first} with nothing in the cache, and a later turn {later}.")
    if service["speculation"] != "off" and speed["basis"] != "benchmark":
        remarks.append("The prediction leaves out speculation, whose gain depends on the text.")
    return remarks


def _waits(service: Service, percent_of_capacity: int) -> Waits:
    return waits_for(service, random_arrivals(capacity_per_minute(service) * percent_of_capacity / 100))


def _verdict(verdict: DemandVerdict, kind: Kind) -> str:
    targets = kind.service.get("latency_targets", {})
    within = " and ".join(f"{TIMES[name]} within {format_time(limit)}" for name, limit in targets.items())
    rate = round(verdict["requests_per_minute"], 2)
    demand = f"The demand is {rate:g} requests a minute{', with ' * bool(within)}{within}."
    count = verdict["hosts"]
    if not verdict["met"]:
        return f"{demand} {'This host does' if count == 1 else f'These {count} hosts do'} not meet it."
    if count == 1:
        return f"{demand} This host meets it, and nothing would if it were down."
    spare = "and would with any one" if verdict["met_with_one_down"] else "but not with the fastest"
    return f"{demand} These {count} hosts meet it, {spare} of them down."


def _count_row(count: KindCount) -> list[str]:
    needed, fewest, most = count["needed"], count["fewest"], count["most"]
    ends = f"{fewest} to {most}" if most else f"{fewest} to never" if fewest else "-"
    return [
        count["hosts"][0],
        count["hardware"],
        str(needed or "never"),
        str(most) if most and most == fewest else ends,
        str(needed + 1) if needed else "-",
        _money(count["cost_per_hour"]),
        _money(count["cost_per_million_tokens"]),
    ]


def _money(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:.2f}" if amount >= 0.1 else f"{amount:.2g}"


def _plots(kind: Kind) -> list[Plot]:
    speed, targets = kind.service["speed"], kind.service.get("latency_targets", {})
    levels = cast(list[Mapping[str, float]], speed["levels"])
    keys = ["first_token_ms", "per_token_ms"] if levels[0]["per_token_ms"] else []
    plots = []
    for key in [*keys, *["request_ms"] * ("request_ms" in targets or not keys), "tokens_per_second"]:
        in_seconds = key in TIMES and levels[-1][key] >= 2000
        unit, target = 1000 if in_seconds else 1, targets.get(key)
        title = f"Time for {TIMES[key]}, {'s' if in_seconds else 'ms'}" if key in TIMES else "Tokens a second"
        line = {"predicted": [(int(level["requests"]), level[key] / unit) for level in levels]}
        plots.append(line_plot(title, line, target / unit if target else None, speed["uncertainty"], kind.requests))
    if keys:
        waits = {percent: _waits(kind.service, percent) for percent in (10, 30, 50, 65, 80)}
        lines = {"95th percentile": [(percent, one.p95_ms / 1000) for percent, one in waits.items()]}
        lines["median"] = [(percent, one.median_ms / 1000) for percent, one in waits.items()]
        target = targets.get("first_token_ms", 0) / 1000
        plot = line_plot("First token at random, s", lines, target)
        plots.insert(0, replace(plot, across="percent of capacity"))
    return plots

"""Finds a served name under which hosts would embed with different models, whose vectors an index cannot mix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.plan import Plan
from .._gateway.members import model_label
from .fronts import Front


def mixed_vectors(
    plans: Mapping[str, HostPlan], fronts: Sequence[Front], peers: Mapping[str, Plan]
) -> Iterator[tuple[str, str]]:
    """Each planned host that has a part in it, with the reason. ``peers`` are deployed on hosts outside the run."""
    planned = {host: _embedders(plan) for host in plans if (plan := plans[host].get("plan"))}
    outside = {
        host: {
            name: model
            for offer in member["offers"]
            if offer["api"] == "embedding" and (model := offer["model"])
            for name in offer["served_names"]
        }
        for front in fronts
        for host, member in front.state["members"].items()
        if host not in (*front.dismissed, *front.former_names.values())
    } | {host: _embedders(plan) for host, plan in peers.items()}
    in_the_run = _by_name(planned)
    others = _by_name({host: own for host, own in outside.items() if host not in plans})
    # A rollback, a restart or a drain brings in no model, and must not be held up.
    for host in (host for host in planned if not plans[host].get("keeps_gateway")):
        for name, model in planned[host].items():
            seen = in_the_run[name] if plans[host].get("may_mix_vectors") else others.get(name, {}) | in_the_run[name]
            for other in seen.keys() - {model}:
                fix = "Give both the same vllm_model and vllm_model_revision, or serve each under its own name."
                yield (
                    host,
                    f"{name} would be {model} here and {other} on {seen[other]}, whose vectors do not mix. {fix}",
                )


def _embedders(plan: Plan) -> dict[str, str]:
    services = (service for service in plan["services"].values() if service["api"] == "embedding")
    return {name: model_label(service["model"]) for service in services for name in service["served_names"]}


def _by_name(hosts: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, str]]:
    """Served name -> model -> one host that has it."""
    found: dict[str, dict[str, str]] = {}
    for host, own in hosts.items():
        for name, model in own.items():
            found.setdefault(name, {}).setdefault(model, host)
    return found

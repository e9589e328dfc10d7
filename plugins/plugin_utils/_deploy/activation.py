"""Describes one activation: of a new plan, of the running one again, or of the one before it."""

from __future__ import annotations

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.record import Probe, Record, States
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from .._base.refusal import Refusal
from .._gateway.keys import key_changes
from .._gateway.members import model_label
from .._settings.variables import Variables
from . import changes, interruptions
from .overlap import plan_overlaps


def describe_activation(
    config: str | None,
    record: Record | None,
    states: States,
    survey: Survey,
    variables: Variables,
    files: dict[str, str] | None = None,
    restart: bool = False,
) -> HostPlan:
    """Without ``files`` nothing was planned anew, and the gateway keeps its address, keys and certificates."""
    services = record["plan"]["services"] if record else {}
    absent = {name: state for name, state in states.items() if state == "absent"}
    states = {name: states.get(name) or survey["states"].get(name, "present") for name in services}
    changed = changes.instance_changes(record, files or {}, states, survey, restart)
    recorded = gateway["listener"] if (gateway := survey["gateways"][paths.HOST_GATEWAY]) else None
    keeps_gateway = files is None and recorded is not None
    listener = recorded if recorded and keeps_gateway else variables.gateway.listener()
    if record and survey["record"] and files is not None and not variables.operation.allow_embedding_change:
        _refuse_mixed_vectors(survey["record"]["plan"]["services"], services)
    moves, allowed = interruptions.moves(recorded, listener), variables.gateway.allow_downtime
    is_current = recorded == listener and changes.shares_of(survey["record"]) == changes.shares_of(record)
    gaps = [name for name in changes.services_with_a_gap(record, changed) if states[name] == "present"]
    overlaps, cannot_overlap = plan_overlaps(gaps, config, record, survey) if config and record else ({}, {})
    if allowed:
        overlaps, cannot_overlap = {}, dict.fromkeys(gaps, "vllm_allow_downtime is set")
    proven = survey["records"].get(survey["links"][configs.LAST_GOOD] or "") or survey["record"]
    return {
        "plan": record["plan"] if record else None,
        "config": config,
        "planned_from": survey["links"][configs.CURRENT],
        "states": states,
        "probes": {
            name: [
                Probe(name=probe.name, path=probe.path, body=probe.body, contains=probe.contains)
                for probe in choice.listed_probes
            ]
            for name, choice in variables.choices.items()
        },
        "restart": restart,
        "change": changes.headline(changed) or ("gateway" if record and not is_current else "none"),
        "instance_changes": changed,
        "differences": changes.differences(files or {}, changed, survey),
        "listener": listener,
        "keeps_gateway": keeps_gateway,
        "serving": survey["serving"],
        "interrupts": interruptions.interrupted_names(survey, record, states, changed, moves),
        "gives_up": interruptions.given_up(survey["record"], record, None if allowed else absent),
        "allow_downtime": allowed,
        "may_mix_vectors": variables.operation.allow_embedding_change,
        "deployed_port": interruptions.deployed_port(survey),
        "moves": moves,
        "overlaps": overlaps,
        "cannot_overlap": cannot_overlap,
        "summary": changes.summary(proven if survey["links"][configs.LAST_GOOD] else None, record),
        "notes": key_changes(recorded, listener) * bool(record),
    }


def describe_restart(survey: Survey, variables: Variables) -> HostPlan:
    return describe_activation(survey["links"][configs.CURRENT], survey["record"], {}, survey, variables, restart=True)


def _refuse_mixed_vectors(before: dict[str, Service], after: dict[str, Service]) -> None:
    embedding = (service for service in before.values() if service["api"] == "embedding")
    old = {name: service["model"] for service in embedding for name in service["served_names"]}
    for service in after.values():
        for name in service["served_names"]:
            if old.get(name, service["model"]) != service["model"]:
                raise Refusal(
                    "embedding_change",
                    f"{name} would go from {model_label(old[name])} to {model_label(service['model'])}, whose vectors "
                    "do not mix with stored ones. Serve it under a new name, or set vllm_allow_embedding_change: true.",
                )

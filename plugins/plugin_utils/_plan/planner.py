"""From one host's facts, models and settings to a plan or a refusal. Pure: no I/O, no clock, no Ansible."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ...module_utils._contracts.plan import FORMAT_VERSION, Hardware, Plan, Service, Warning
from ...module_utils._contracts.raw import RawJson
from ...module_utils._system.haproxy import route_names
from .._base.refusal import Change, Refusal, blamed_on
from .._base.validation import validated
from .._settings.service import DEFAULT_SERVICE, Request, ServiceSettings, Tuned
from .._settings.workloads import Catalogue
from .advice import host_advice
from .assembly import assemble_service, node_accounts
from .engine import FindEngine, Setup
from .machine import Machine
from .memory.kv_budget import tier_of
from .placement import Placed, place_services, shares_cores
from .ports import Ports
from .reservation import reserve_cores, reserve_memory, reserved_cores_note
from .resolved_settings import ServiceRequest
from .speed.forecast import add_forecast
from .speed.shares import work_shares
from .suggestions import describe, workable_changes


@dataclass(frozen=True)
class Deployed:
    """What is on the host already."""

    # Services that stay as they are, with their cores and memory.
    kept: Mapping[str, Service] = field(default_factory=dict)
    ports: Mapping[str, int] = field(default_factory=dict)
    busy_ports: Collection[int] = ()


NOTHING_DEPLOYED = Deployed()
PRESETS_ONLY = Catalogue()
# The service of that name as it would be with a change; None if that is refused.
Replan = Callable[[str, Change], Service | None]


def plan_host(
    find: FindEngine,
    options: RawJson,
    catalogue: Catalogue = PRESETS_ONLY,
    deployed: Deployed = NOTHING_DEPLOYED,
    tuned: Mapping[str, Tuned] | None = None,
    forecast: bool = True,
    advise: bool = True,
) -> Plan:
    """Raises Refusal, whose suggestions can each be laid over ``options``.

    Without ``forecast``, services have no speed, and latency targets do not lower their limits. Without ``advise``, no
    other settings are tried for a refusal or for a target that is out of reach.
    """
    request = validated(Request, options)
    if request.custom_workloads:
        catalogue = catalogue.extended({"workloads": request.custom_workloads}, "custom_")

    def replan(name: str, change: Change) -> Service | None:
        changed = options | overlay(options, name, change)
        with suppress(Refusal):
            again = validated(Request, changed | {"host": request.host})
            return _plan(find, again, changed, catalogue, deployed, {}, None)["services"][name]
        return None

    try:
        other_plans = replan if advise else lambda _name, _change: None
        return _plan(find, request, options, catalogue, deployed, tuned or {}, other_plans if forecast else None)
    except Refusal as refusal:
        # A tuning result that is refused is dropped, so nobody would read its suggestions.
        if advise and not tuned:
            _add_suggestions(replan, refusal, request, options, catalogue, deployed)
        raise


def overlay(options: RawJson, service: str, change: Change) -> Change:
    """The options that make a change to one service."""
    if not options.get("services"):
        return change
    own = {key: value for key, value in change.items() if key in ServiceSettings.model_fields}
    services = {**options["services"], service: {**(options["services"][service] or {}), **own}}
    return {key: value for key, value in change.items() if key not in own} | {"services": services}


def _plan(
    find: FindEngine,
    request: Request,
    options: RawJson,
    catalogue: Catalogue,
    deployed: Deployed,
    tuned: Mapping[str, Tuned],
    replan: Replan | None,
) -> Plan:
    """Only with ``replan`` do services get a forecast."""
    machine = _free_machine(request, deployed)
    setups = []
    for name in sorted(request.services) or [DEFAULT_SERVICE]:
        with blamed_on(name):
            settings = _settings(request, options, name)
            if settings.state == "absent":
                continue
            if settings.model is None:
                text = "No model is named. Set vllm_model to a Hub id or a folder on the host."
                raise Refusal("invalid_setting", text)
            engine = find(settings.engine)
            engine.check_host(request.host)
            asked = ServiceRequest(
                name, settings, settings.model, request.host, request.version, catalogue, tuned.get(name), request.teams
            )
            setups.append(engine.set_up(asked))
    ports = Ports(request.port, deployed.ports, deployed.busy_ports)
    services = dict(deployed.kept)
    placements = _placed_by_work(find, setups, machine)
    if placements is None:
        machine = _free_machine(request, deployed) if len(setups) > 1 else machine
        placements = _placed_equally(setups, machine)
    for placed in sorted(placements, key=lambda placed: placed.resolved.name):
        with blamed_on(placed.resolved.name):
            engine = find(placed.resolved.settings.engine)
            placed.setup.review(placed, machine)
            services[placed.resolved.name] = service = assemble_service(engine, placed, ports, request.drain_timeout)
            # The model of speed knows nothing of reading a recording.
            if replan and service["api"] != "transcription":
                version, name = engine.version(request.version), placed.resolved.name
                add_forecast(engine, service, placed.resolved, version, partial(replan, name))
    _check_names(services)
    engines = [find(name) for name in dict.fromkeys(setup.resolved.settings.engine for setup in setups)]
    plan = Plan(
        format_version=FORMAT_VERSION,
        tier=tier_of(machine.memory),
        memory_bytes=sum(node.used for node in machine.nodes),
        host=_hardware(request, machine),
        nodes=node_accounts(machine, services),
        services=dict(sorted(services.items())),
        warnings=[
            *(warning for setup in setups for warning in setup.resolved.warnings),
            *(Warning(code=code, text=text, service=None) for code, text in host_advice(engines, request, machine)),
        ],
    )
    if replan and request.host_price:
        plan["host_price"] = request.host_price
    return plan


def _free_machine(request: Request, deployed: Deployed) -> Machine:
    machine = Machine(request.host)
    _charge_kept(deployed.kept, machine)
    reserve_memory(machine, request.reserved_memory)
    reserve_cores(machine, request.reserved_cores)
    return machine


def _placed_by_work(find: FindEngine, setups: list[Setup], machine: Machine) -> list[Placed] | None:
    """None where no two services share the cores, or where only equal shares fit."""
    sharing = [setup for setup in setups if shares_cores(setup)]
    if len(sharing) < 2:
        return None
    try:
        return place_services(setups, machine, work_shares(find, sharing))
    except Refusal:
        return None


def _placed_equally(setups: list[Setup], machine: Machine) -> list[Placed]:
    try:
        return place_services(setups, machine)
    except Refusal as refusal:
        if refusal.code == "cores":
            refusal.text += reserved_cores_note(machine)
        raise


def _settings(request: Request, options: RawJson, name: str) -> ServiceSettings:
    if not request.services:
        return request
    own = request.services[name] or {}
    inherited = {key: value for key, value in options.items() if key in ServiceSettings.model_fields}
    if own.get("model"):
        inherited.pop("served_names", None)  # they name another model
        inherited.pop("adapters", None)
        if request.draft:
            del inherited["speculation"]
    return validated(ServiceSettings, inherited | own)


def _charge_kept(kept: Mapping[str, Service], machine: Machine) -> None:
    """Services that stay as they are hold their cores and memory before any other is placed."""
    for name, service in kept.items():
        for instance in service["instances"]:
            machine.take_cpus(set(instance["allowed_cpus"]))
            if "cpu_weight" in instance:
                machine.shared_cpus = set(instance["allowed_cpus"])
            for rank in instance["ranks"]:
                if rank["numa_node"] not in machine.by_id:
                    text = f"The deployed service {name} is on NUMA node {rank['numa_node']}, which is gone."
                    raise Refusal(
                        "hardware_changed", f"{text} List it in vllm_services, to plan it again or remove it."
                    )
                machine.by_id[rank["numa_node"]].used += (
                    rank["weights_bytes"] + rank["runtime_bytes"] + instance["kv_cache_bytes"]
                )


def _check_names(services: dict[str, Service]) -> None:
    owners: dict[str, str] = {}
    for name, service in services.items():
        for served in route_names(service):
            if owners.setdefault(served, name) != name:
                fix = "Give each its own served_names, or set traffic_share on just one of them."
                raise Refusal("conflict", f"The services {owners[served]} and {name} both answer to {served}. {fix}")


def _hardware(request: Request, machine: Machine) -> Hardware:
    host = request.host
    return Hardware(
        arch=str(host.arch),
        isa=str(host.isa),
        native_bf16=host.has_bf16,
        cpu_model=host.cpu_model,
        physical_cores=host.physical_cores or sum(len(node.cores) for node in machine.nodes),
        memory_bytes=machine.memory,
    )


def _add_suggestions(
    replan: Replan, refusal: Refusal, request: Request, options: RawJson, catalogue: Catalogue, deployed: Deployed
) -> None:
    name = refusal.service
    if refusal.code == "cores" and deployed.kept:
        refusal.text += f" Deployed earlier, and still holding cores: {', '.join(deployed.kept)}."
    if name is None:
        return

    def serves_the_workload(change: Change) -> bool:
        service = replan(name, change) if change.get("max_model_len") else None
        if not (service and (model := _settings(request, options, name).model)):
            return True
        return service["max_model_len"] >= min(catalogue.traffic(service["workload"]).request_tokens, model.max_context)

    settings = _settings(request, options, name) if refusal.code == "does_not_fit" else None
    changes = workable_changes(refusal, settings, lambda change: bool(replan(name, change)), serves_the_workload)
    refusal.suggestions = [overlay(options, name, change) for change in changes]
    if changes:
        refusal.text += f" It would be accepted with {', or with '.join(map(describe, changes))}."
    if request.services:
        refusal.text = f"Service {name}: {refusal.text}"

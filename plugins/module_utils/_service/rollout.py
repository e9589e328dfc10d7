"""Moves a host to a configuration one replica at a time, and back again if the proof fails.

A replica is one running copy of a service's engine, and the plan calls it an instance. Each is taken out of the
gateway's rotation, restarted, asked a real question, and put back before the next one is touched. While a service's
last replica restarts, a temporary one may serve in its place, or else the gateway may hold its requests.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import delete
from .._contracts.deployment import Cover
from .._contracts.plan import Instance
from .._contracts.record import Event, LastChange, Probe, Record, State, States
from .._contracts.results import RolloutResult
from .._gateway.rotation import Rotation
from .._host.memory import available_memory
from .._host.tree import Tree
from .._install import damage
from .._system import systemd
from .._system.endpoint import Endpoint
from . import configs, history, instances, models
from .cases import CaseGate
from .configs import CURRENT, LAST_GOOD, PREVIOUS
from .proof import Expected, prove
from .prune import prune


@dataclass
class Rollout:
    states: States
    probes: Mapping[str, list[Probe]]
    drain_timeout: int
    start_timeout: int
    progress: Progress
    cases: CaseGate = field(default_factory=CaseGate)
    cover: Cover = field(default_factory=lambda: Cover(overlaps={}, holds=[]))
    changed: bool = False
    restarted: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rotation = Rotation(self.drain_timeout, self.progress)
        self._notes: list[str] = []

    def activate(
        self, config: str, planned_from: str | None, restart: bool, change: LastChange | None, event: Event
    ) -> RolloutResult:
        """``change`` and ``event`` are recorded for a rollback, if the services differ from the last good ones."""
        last_good = configs.linked(LAST_GOOD)
        # Long enough for the change, and for going back.
        longest = 2 * (self.drain_timeout + self.start_timeout) * max(1, len(instances.installed_instances()))
        with self._rotation.holding(self.cover["holds"], longest), self._trying(config, planned_from):
            self._converge(config, self.states, restart, proven=config == last_good)
        self._accept(config, last_good, change, event)
        if restart:
            damage.forget_replaced()
        return self._result()

    def repair(self, config: str, planned_from: str | None) -> RolloutResult:
        """The start of an activation, as far as it takes nothing away: replicas that should serve, and do not."""
        with self._trying(config, planned_from):
            record = _record_of(config)
            for instance, (service, _plan) in configs.instances_of(record).items():
                if self.states[service] != "present" or instance not in instances.installed_instances():
                    continue
                if self._rotation.serves(instance):
                    self.changed |= self._rotation.put_back(instance)
                else:
                    self._run(config, record, instance, "present", restart=False, proven=False)
        return self._result()

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """For a measurement that drains or stops replicas: however it ends, they run and serve as they did."""
        config = configs.linked(CURRENT)
        if config is None or config != configs.linked(LAST_GOOD):
            raise OperatorError("The last deployment on this host did not finish. Run deploy first.")
        units = map(paths.engine_unit, configs.instances_of(configs.record_of(config)))
        running = list(filter(systemd.is_active, units))
        try:
            yield
        finally:
            for unit in running:
                if not systemd.is_active(unit):
                    systemd.start(unit)
            self._converge(config, {}, restart=False, proven=True)

    @contextmanager
    def _trying(self, config: str, planned_from: str | None) -> Iterator[None]:
        """Makes ``config`` the current one, and goes back to the last good one if the block fails."""
        if configs.linked(CURRENT) not in (planned_from, config):
            raise OperatorError("Another run changed this host after this one planned it. Nothing was done: run again.")
        if not configs.is_intact(config):
            raise OperatorError(f"{paths.CONFIGS / config} is missing or was edited. Run deploy to write it again.")
        self._rotation.require_control()
        last_good, states_before = configs.linked(LAST_GOOD), configs.read_states()
        delete(paths.CONFIGS / config / configs.PRUNED)
        self._note_cases(configs.record_of(last_good))
        self.changed |= configs.point(CURRENT, config)
        try:
            yield
        except (OperatorError, OSError) as error:
            failure = error if isinstance(error, OperatorError) else OperatorError(f"{error}.")
            outcome = self._fall_back(config, last_good, states_before)
            raise OperatorError(f"{failure.text} {outcome}", changed=self.changed, **failure.details) from None

    def _note_cases(self, old: Record | None) -> None:
        for instance, (service, planned) in configs.instances_of(old).items():
            if old and instances.running_fingerprint(instance) == old["fingerprints"][instance]:
                self.cases.note(old, service, Endpoint.local(planned["port"]))

    def _result(self) -> RolloutResult:
        notes = [*self._rotation.warnings, *self._notes]
        return {"changed": self.changed, "restarted": self.restarted, "removed": self.removed, "notes": notes}

    def _accept(self, config: str, last_good: str | None, change: LastChange | None, event: Event) -> None:
        if config == last_good:
            return
        old, events = configs.record_of(last_good), history.read_history()
        # A record that differs while every replica's files and share stay the same must not use up a step back.
        if old and _essence(old) == _essence(_record_of(config)):
            event = {**events.pop(), "config": config}
        elif old:
            configs.point(PREVIOUS, last_good)
            configs.write_last_change(change)
        configs.point(LAST_GOOD, config)
        history.write_history([*events, event])
        self.changed = True
        self._notes += prune()

    def _fall_back(self, config: str, last_good: str | None, states: States) -> str:
        """Undoes a failed activation, and returns a sentence on what the host was left with."""
        if last_good == config:
            return "This is the last good configuration, so there is nothing to go back to."
        if last_good is None:
            for instance in instances.installed_instances():
                instances.uninstall(instance)
            configs.point(CURRENT, None)
            return "Nothing ran here before, so the service was taken down again."
        self.probes = {}  # they were written for the new configuration
        configs.point(CURRENT, last_good)
        try:
            self._converge(last_good, states, restart=False, proven=True)
        except (OperatorError, OSError) as error:
            return f"The last good configuration was put back, but failed too: {error}"
        return "The last good configuration is back, and answers."

    def _converge(self, config: str, states: States, restart: bool, proven: bool) -> None:
        """Makes the replicas match ``config``. It is ``proven`` if it has answered on this host before."""
        record = _record_of(config)
        models.claim_downloads(record)
        wanted = configs.instances_of(record)
        recorded = configs.read_states()
        states = {name: states.get(name) or recorded.get(name, "present") for name in record["plan"]["services"]}
        # One that is left from a failed or interrupted start serves on, until its replica is back.
        in_use = [paths.temporary(name) for name, (_service, planned) in wanted.items() if self._is_covered(planned)]
        # Dropped replicas go first: the new plan may have given their cores and memory to others.
        for instance in instances.installed_instances():
            if instance not in wanted and instance not in in_use:
                self._rotation.take_out(instance)
                instances.uninstall(instance)
                self.removed.append(instance)
                self.changed = True
        for instance in _restart_order(wanted, self._rotation):
            service = wanted[instance][0]
            if states[service] == "stopped":
                self._stop(config, instance)
            else:
                self._run(config, record, instance, states[service], restart, proven)
            self._end_overlap(wanted[instance][1])
        self.changed |= configs.write_states(states)

    def _stop(self, config: str, instance: str) -> None:
        unit = paths.engine_unit(instance)
        self._rotation.take_out(instance)
        if systemd.show(unit)["ActiveState"] not in ("inactive", "failed"):
            instances.stop(instance)
            self.changed = True
        self.changed |= instances.install(instance, configs.files_of(config, instance))
        self.changed |= systemd.set_enabled(unit, False)

    def _run(self, config: str, record: Record, instance: str, state: State, restart: bool, proven: bool) -> None:
        unit = paths.engine_unit(instance)
        running = instances.running_fingerprint(instance)
        # A stale replica is one that must be started anew.
        stale = restart or running != record["fingerprints"][instance]
        if state == "drained":
            self.changed |= self._rotation.take_out(instance)
            if not restart and (proven or not stale):
                return  # a host is drained to be looked at, so it is left as it was found
        stale = stale or not self._answers(record, instance)
        name, planned = configs.instances_of(record)[instance]
        if stale:
            self.changed = True
            if not (self._is_covered(planned) or self._begin_overlap(instance, config)):
                self._rotation.take_out(instance)
            if instance in instances.installed_instances():
                self.progress(f"{instance}: stopping")
                instances.stop(instance)
        self.changed |= instances.install(instance, configs.files_of(config, instance))
        self.changed |= systemd.set_enabled(unit, True)
        if stale:
            systemd.start(unit)
            self.restarted.append(instance)
            self._prove(record, instance)
        for cache in instances.units_of(instance)[1:]:
            if not systemd.is_active(cache):
                systemd.start(cache)
                self.changed = True
        self._end_overlap(planned)
        # One with new names stays out until the gateway has loaded its new routes.
        if state == "present" and not self._rotation.would_misroute(instance, record["plan"]["services"][name]):
            self.changed |= self._rotation.put_back(instance)

    def _is_covered(self, planned: Instance) -> bool:
        """Whether a temporary replica has its requests."""
        is_running = systemd.is_active(paths.engine_unit(paths.temporary(planned["name"])))
        return is_running and self._rotation.port_of(planned["name"]) not in (None, planned["port"])

    def _begin_overlap(self, instance: str, config: str) -> bool:
        """Moves its requests to a temporary replica, if it is its service's last and the plan has room for one."""
        source, temporary = self.cover["overlaps"].get(paths.service_of(instance)), paths.temporary(instance)
        if not (source and self._rotation.is_last(instance)):
            return False
        record = _record_of(source)
        if instance not in record["fingerprints"]:
            return False
        planned = configs.instances_of(record)[instance][1]
        if available_memory(Tree("/")) < planned["memory_bytes"]:
            self._notes.append(f"Other software has the memory for a temporary replica, so {instance} had none.")
            return False
        try:
            port = instances.start_temporary(source, instance, planned["port"])
            self._prove(record, instance, port, with_probes=source == config)
        except OperatorError:
            instances.discard(temporary)
            raise
        self._rotation.redirect(instance, port)
        return True

    def _end_overlap(self, planned: Instance) -> None:
        self._rotation.redirect(planned["name"], planned["port"])
        if (temporary := paths.temporary(planned["name"])) in instances.installed_instances():
            instances.uninstall(temporary)
            self.changed = True

    def _answers(self, record: Record, instance: str) -> bool:
        """False if it is silent, which a restart may cure. A wrong answer would only come again, so that raises."""
        try:
            self._prove(record, instance)
        except OperatorError as error:
            if error.details["cause"] in ("probe_failed", "plan_mismatch"):
                raise
            return False
        return True

    def _prove(
        self, record: Record, instance: str, temporary_port: int | None = None, with_probes: bool = True
    ) -> None:
        name, planned = configs.instances_of(record)[instance]
        service = record["plan"]["services"][name]
        exact = service["kv_exact"] and planned["kv_blocks"]
        expected = Expected(
            model=service["served_names"][0],
            interface=service["interface"],
            kv_blocks=planned["kv_blocks"] if exact else None,
            block_size=service["block_size"] if exact else None,
            probes=self.probes.get(name, ()) if with_probes else (),
            adapters=list(service["adapters"]),
            answer_timeout=self.start_timeout,
        )
        instance = paths.temporary(instance) if temporary_port else instance
        endpoint, unit = Endpoint.local(temporary_port or planned["port"]), paths.engine_unit(instance)
        proof = prove(endpoint, expected, unit, self.start_timeout, lambda text: self.progress(f"{instance}: {text}"))
        self._notes += [f"{instance}: {note}" for note in proof["notes"]]
        self._notes += self.cases.judge(record, name, endpoint) if with_probes else []


def _record_of(config: str) -> Record:
    record = configs.record_of(config)
    if record is None:
        raise OperatorError(f"{paths.CONFIGS / config} has lost its record. Run deploy to write it again.")
    return record


def _essence(record: Record) -> object:
    return record["fingerprints"], [service.get("traffic_share") for service in record["plan"]["services"].values()]


def _restart_order(wanted: Mapping[str, tuple[str, Instance]], rotation: Rotation) -> list[str]:
    """Those that are down or drained come first, so that the last one that serves is never drained beside them.

    Then those that shrink, so that there is memory for those that grow, and last the new ones.
    """
    before = configs.instances_of(configs.record_of(configs.linked(LAST_GOOD)))
    installed = instances.installed_instances()

    def rank(instance: str) -> tuple[bool, bool, int, str]:
        growth = wanted[instance][1]["memory_bytes"] - before.get(instance, wanted[instance])[1]["memory_bytes"]
        serves = systemd.is_active(paths.engine_unit(instance)) and rotation.serves(instance)
        return instance not in installed, serves, growth, instance

    return sorted(wanted, key=rank)

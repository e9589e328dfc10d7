"""Fake hosts behind a fake fleet gateway, on which the real planning, schedule, guard, rollout and membership run.

Only the order of the playbooks' tasks is restated here. The soak on containers runs the playbooks themselves.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths, system
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.files import MODELS
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.rotation import Rotation
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.serving import host_serving, narrowed
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs, history, instances
from ansible_collections.cpuserve.llm.plugins.module_utils._system.haproxy import backend_name, name_digest
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.activation import describe_restart
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.rollback import describe_rollback, newest_change
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.fronts import Front
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.guard import awaited_runs
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.schedule import schedule_rollout
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import (
    outcome_of,
    outcomes_so_far,
    served_names,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.served_names import names_in_inventory
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from lab.benches import SERVED
from support import deployment
from support.fake_host import FakeHost, Killed, service_of
from support.gateways import OPEN, certifier
from support.planning import Refusal

GATEWAY = "gate"


@dataclass
class Machine(FakeHost):
    """A fake host that also has power, and a gateway with a port and names."""

    is_on: bool = True
    listener: dict | None = None
    # As its gateway has loaded them: service -> its served names, and the replicas that start out of rotation.
    names: dict = field(default_factory=dict)
    disabled: list = field(default_factory=list)
    # The names that it has been without at some moment since this was last emptied.
    lapsed: set = field(default_factory=set)

    @contextmanager
    def entered(self):
        with pytest.MonkeyPatch.context() as patches:
            yield self.take_over(patches)

    def healthy(self):
        services = {service_of(name) for name in self.serving()} - self.resting.keys() if self.is_on else ()
        return {name for service in services for name in self.names[service]}

    def survey(self):
        links = {link: configs.linked(link) for link in configs.LINKS}
        record, states = configs.record_of(links[configs.CURRENT]), configs.read_states()
        return deployment.survey(
            links=links,
            record=record,
            records={config: configs.record_of(config) for config in links.values() if config},
            last_change=configs.read_last_change(),
            history=history.read_history(),
            states=states,
            serving=host_serving(record, states),
            instances={name: instances.observe(name) for name in instances.installed_instances()},
            gateways={"gateway": self.listener and {"listener": self.listener}, "fleet-gateway": None},
        )

    def carry_out(self, planned, cover):
        rotation = Rotation(300, lambda _text: None)
        if planned.get("absent"):
            for name in instances.installed_instances():
                rotation.take_out(name)
                instances.uninstall(name)
            system.delete(paths.ETC)
            self._load_routes(None, {}, {})
        elif planned["config"]:
            activation = (planned[key] for key in ("config", "planned_from", "restart", "last_change"))
            self.rollout(planned["states"], cover=cover).activate(*activation, self.event(planned["config"]))
            if planned["moves"]:
                rotation.withdraw_host()
            self._step("reload the gateway")
            self._load_routes(planned["listener"], planned["plan"]["services"], planned["states"])

    def power_on(self):
        self.is_on, self.engines, self.resting = True, {}, dict.fromkeys(self.disabled, 0)
        for name in self.enabled:
            self._systemctl("start", name, now=False)

    def _load_routes(self, listener, services, states):
        self.listener, self.names = listener, {name: service["served_names"] for name, service in services.items()}
        self.routed = [instance["name"] for service in services.values() for instance in service["instances"]]
        self.ports = {item["name"]: item["port"] for service in services.values() for item in service["instances"]}
        self.disabled = [name for name in self.routed if states[service_of(name)] != "present"]
        self.resting = dict.fromkeys(self.disabled, 0)
        rows = (f"{name_digest(name)} {backend_name(own)}\n" for own in services for name in self.names[own])
        if services:
            system.write_text(paths.ETC / paths.HOST_GATEWAY / MODELS, "".join(rows))

    def _note_capacity(self):
        self.lapsed |= {name for names in self.names.values() for name in names} - self.healthy()


@dataclass
class FakeFleet:
    # By address.
    machines: dict
    site: object
    # Without one, clients reach every host in some way of their own.
    has_gateway: bool = True
    state: dict | None = None

    def serving(self):
        """Served name -> the machines that clients can reach it on."""
        served = {}
        for address in self.machines:
            for name in self._reachable(address):
                served.setdefault(name, set()).add(address)
        return served

    def listed(self):
        """Served name -> each machine that is deployed with it, and in what state."""
        listed = {}
        if self.has_gateway:
            offers = {member["address"]: served_names(member) for member in self._members().values()}
        else:
            offers = {address: self.answer(address)["own"]["offered"] for address in self.machines}
        for address, offered in offers.items():
            for name, state in offered.items():
                listed.setdefault(name, {})[address] = state
        return listed

    def view(self):
        healthy = {name: sorted(self._reachable(member["address"], name)) for name, member in self._members().items()}
        return {
            "state": self.state,
            "ca": "",
            "routed": [*healthy],
            "healthy": healthy,
            "failures": {},
            "problems": [],
            "reserved": {},
        }

    def answer(self, address):
        with self.machines[address].entered() as machine:
            return {"own": machine.survey()["serving"]}

    def _members(self):
        return self.state["members"] if self.state else {}

    def _reachable(self, address, known_as=None):
        machine = self.machines[address]
        if not self.has_gateway:
            return machine.healthy()
        routed = {
            name
            for host, member in self._members().items()
            if machine.listener
            and (member["address"], member["listener"]["port"]) == (address, machine.listener["port"])
            if known_as in (None, host)
            for name in served_names(member)
        }
        return routed & machine.healthy()


@dataclass
class Run:
    """One run of a playbook. ``watcher`` is told of each batch, and may interrupt the run or do harm meanwhile."""

    fleet: FakeFleet
    playbook: str
    # Machines: those in the inventory that it was given, and those of them within its limit.
    inventory: set
    limit: set
    sets_up_gateway: bool
    watcher: object
    stamp: str
    dismissed: list
    plans: dict = field(default_factory=dict)
    notes: dict = field(default_factory=dict)
    covers: dict = field(default_factory=dict)
    done: dict = field(default_factory=dict)

    def __post_init__(self):
        self.addresses = {self.fleet.site.hosts[address].name: address for address in sorted(self.inventory)}

    def play(self):
        """Returns why it stopped, if it did."""
        try:
            self._remove() if self.playbook == "remove" else self._roll()
            self._update_gateway(outcomes_so_far(self.plans, self.done, False), self.sets_up_gateway)
        except (OperatorError, Refusal) as error:
            return error.text
        except Killed:
            return "killed"
        return None

    def _machine(self, host):
        return self.fleet.machines[self.addresses[host]]

    def _reached(self):
        return [host for host, address in self.addresses.items() if address in self.limit and self._machine(host).is_on]

    def _remove(self):
        leaving = {host: {"names": None, "returns_with": [], "former_name": None} for host in self._reached()}
        self.plans = {host: {"absent": True} for host in leaving}
        with self.watcher(self, list(leaving)):
            self._guard(
                {"leaving": leaving, "gateways": [GATEWAY] * bool(self.fleet.state), "dismissed": {}, "witnesses": {}}
            )
            self._activate(list(leaving))

    def _roll(self):
        self._plan()
        fleet, intent = (
            self.fleet,
            {"ca": None, "hosts": "vllm", "removed_hosts": self.dismissed} if self.sets_up_gateway else None,
        )
        fronts = (
            [Front(GATEWAY, fleet.view(), fleet.state, self.plans, set(self.addresses), intent)] if fleet.state else []
        )
        unplanned = [host for host in self.addresses if host not in self.plans]
        schedule = schedule_rollout(self.plans, fronts, unplanned, self._names, with_keys=True)
        self.notes, self.covers = schedule.notes, schedule.covers
        for refusal in schedule.refusals.values():
            raise Refusal(**refusal)
        if self.sets_up_gateway and fleet.has_gateway:
            self._gateway(outcomes_so_far(self.plans, {}, True), True)
        for host, planned in self.plans.items():
            if "stage" in planned:
                with self._machine(host).entered() as machine:
                    machine.store(planned)
        for host in schedule.repair_first:
            with self.watcher(self, [host]), self._machine(host).entered() as machine:
                planned = self.plans[host]
                machine.rollout(planned["states"]).repair(planned["config"], planned["planned_from"])
        for batch, watch in zip(schedule.batches, schedule.watches, strict=True):
            with self.watcher(self, batch):
                if watch["leaving"]:
                    self._guard(watch)
                self._activate(batch)
                for hosts in watch["reroute"].values():
                    outcomes = outcomes_so_far(self.plans, self.done, False)
                    self._update_gateway({host: outcomes[host] for host in hosts}, False, is_interim=True)

    def _plan(self):
        surveys = {}
        for host in self._reached():
            with self._machine(host).entered() as machine:
                surveys[host] = machine.survey()
        for host, survey in surveys.items():
            variables = read_variables(given := self._variables(host))
            if self.playbook == "deploy":
                planned = deployment.deploy(survey, **given)
            elif self.playbook == "restart":
                planned = describe_restart(survey, variables)
            else:
                planned = describe_rollback(survey, variables, newest_change(surveys.values()))
            planned.setdefault("last_change", {"stamp": self.stamp, "undone": False})
            planned |= {"address": self.addresses[host], "max_unavailable": variables.operation.max_unavailable}
            self.plans[host] = planned | ({"outcome": outcome} if (outcome := outcome_of(host, planned)) else {})

    def _variables(self, host):
        return (
            OPEN | {"model": "/srv/small", "served_names": [SERVED]} | self.fleet.site.variables(self.addresses[host])
        )

    def _names(self, host):
        return names_in_inventory(self._variables(host))

    def _guard(self, watch):
        answers = {
            host: self.fleet.answer(self.addresses[host]) for host in watch["witnesses"] if self._machine(host).is_on
        }
        view = narrowed(self.fleet.view(), watch["leaving"], watch["dismissed"].get(GATEWAY, []))
        answers |= {GATEWAY: {"fleet": view}}
        unreserved = {host: {"fleet": view, "reservation": None, **answer} for host, answer in answers.items()}
        assert awaited_runs(watch, unreserved, self.stamp, {}) == {}

    def _activate(self, batch):
        """Its hosts work side by side, so one that fails does not stop the others."""
        failures = []
        for host in batch:
            try:
                if not self._machine(host).is_on:
                    raise OperatorError(f"{host} is unreachable.")
                with self._machine(host).entered() as machine:
                    machine.carry_out(self.plans[host], self.covers.get(host))
                self.done[host] = bool(self.plans[host].get("absent"))
            except (OperatorError, Killed) as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    def _gateway(self, outcomes, with_settings, is_interim=False):
        survey = deployment.survey(gateways={"gateway": None, "fleet-gateway": self.fleet.state})
        variables = OPEN | {"removed_hosts": self.dismissed} if with_settings else None
        run = FleetRun("vllm", set(self.addresses), outcomes, variables, is_interim=is_interim)
        return fleet_gateway(certifier(GATEWAY), survey, run)

    def _update_gateway(self, outcomes, with_settings, is_interim=False):
        if self.fleet.has_gateway and (with_settings or self.fleet.state):
            gateway = self._gateway(outcomes, with_settings, is_interim)
            self.fleet.state = {"listener": gateway.listener, **gateway.fleet_state}

"""Random edits, limits, faults and interruptions, on the real rollout and membership code over fake hosts."""

import itertools
import os
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import served_names
from support.fake_fleet import FakeFleet, Machine, Run
from support.fake_host import Killed
from support.site import HostEntry, Site

ADDRESSES = ["a", "b", "c"]
EVERYONE = frozenset(ADDRESSES)
FLAW = {"max_model_len": 1111}
machines = st.sampled_from(ADDRESSES)
subsets = st.just(EVERYONE) | st.frozensets(machines, min_size=1)
harms = st.tuples(st.sampled_from(["default", "side", "power"]), machines)


class Operations(RuleBasedStateMachine):
    @initialize(has_gateway=st.sampled_from([True, True, False]))
    def deploy_a_fleet(self, has_gateway):
        self.folder, self.stamps = tempfile.TemporaryDirectory(), itertools.count(10_000)
        entries = [HostEntry("a", side="present"), HostEntry("b", side="present"), HostEntry("c", replicas=2)]
        self.site = Site({entry.name: entry for entry in entries}, "/srv/small", FLAW)
        hosts = {name: Machine(Path(self.folder.name, name), flaws={"len=1111": "dies"}) for name in ADDRESSES}
        self.fleet = FakeFleet(hosts, self.site, has_gateway)
        assert self.play("deploy")[1] is None

    def suffer(self, harms):
        for what, address in harms:
            machine = self.fleet.machines[address]
            if what != "power":
                machine.engines.pop(f"{what}-0", None)
            elif machine.is_on:
                machine.is_on = False
            else:
                self.power_on(machine)

    @rule(
        edits=st.lists(st.integers(0, 1 << 30), max_size=3),
        harms=st.lists(harms, max_size=3),
        playbook=st.sampled_from(["deploy"] * 5 + ["restart", "rollback", "remove"]),
        inventory=subsets,
        limit=subsets,
        with_gateway=st.booleans(),
        # Before which batch something happens, and what: a harm, the end of the play, or of one host's nth step.
        accident=st.none() | st.tuples(st.integers(0, 2), harms | st.just("killed") | st.integers(1, 12)),
    )
    def edit_suffer_and_run(self, edits, harms, playbook, inventory, limit, with_gateway, accident):
        for seed in edits:
            note(self.site.edit(random.Random(seed)))
        self.suffer(harms)
        # Without a gateway, a run can know nothing of the hosts that its inventory lacks.
        inventory = inventory if self.fleet.has_gateway else EVERYONE
        members = self.members()
        if playbook == "remove" and self.fleet.state:
            # It plans nothing, so it knows a host by its name alone.
            limit = {address for address in limit if self.site.hosts[address].name in self.fleet.state["members"]}
        run, stopped = self.play(playbook, inventory, limit, with_gateway, accident)
        removed = {run.addresses[host] for host, is_removed in run.done.items() if is_removed}
        assert members - removed <= self.members(), "a host left the gateway, though nobody removed it"
        if not stopped and not isinstance(accident and accident[1], tuple):
            # A gateway that the run does not set up goes on keeping out the names that it was told to.
            dismissed = (self.fleet.state or {}).get("removed_hosts", [])
            planned = (run.plans[host].get("outcome", {}).get("member") for host in run.plans if host not in dismissed)
            names = (
                name for own in filter(None, planned) for name, state in served_names(own).items() if state == "present"
            )
            assert set(names) <= self.fleet.serving().keys(), "a run that left clients unserved succeeded"

    def teardown(self):
        if hasattr(self, "folder"):
            with self.folder:
                self.assert_that_a_clean_run_converges()

    def assert_that_a_clean_run_converges(self):
        self.site.is_flawed = False
        if any(len(servers) == 1 for servers in self.site.should_serve().values()):
            # A run does not restart a model's last host while another is merely resting, and says so.
            for entry in self.site.hosts.values():
                entry.state = "absent" if entry.state == "absent" else "present"
        for machine in self.fleet.machines.values():
            if not machine.is_on:
                self.power_on(machine)
        assert self.play("deploy")[1] is None
        assert self.fleet.serving() == self.site.should_serve()
        kept = {entry.name for entry in self.site.hosts.values() if entry.state != "absent"}
        deployed = {entry.name for address, entry in self.site.hosts.items() if self.fleet.machines[address].listener}
        assert not self.fleet.has_gateway or self.fleet.state["members"].keys() == kept & deployed
        again, stopped = self.play("deploy")
        assert (stopped, {plan["change"] for plan in again.plans.values()}) == (None, {"none"})

    def lost_names(self):
        """Former names that nothing could connect with their hosts, which the operator must therefore dismiss."""
        names = {entry.name for entry in self.site.hosts.values()}
        return [
            name
            for name, member in (self.fleet.state["members"] if self.fleet.state else {}).items()
            for listener in [self.fleet.machines[member["address"]].listener]
            if name not in names and member["listener"]["port"] != (listener and listener["port"])
        ]

    def idle_names(self):
        """Names that nothing has now. An operator may leave them dismissed, and later give one to a host."""
        taken = {entry.name for entry in self.site.hosts.values()} | set((self.fleet.state or {}).get("members", ()))
        return [name for address in ADDRESSES for name in (address, f"{address}-renamed") if name not in taken]

    def members(self):
        recorded = self.fleet.state["members"] if self.fleet.state else {}
        return {member["address"] for name, member in recorded.items() if name not in self.lost_names()}

    @staticmethod
    def power_on(machine):
        with machine.entered():
            machine.power_on()
        machine.now += 60

    def play(self, playbook, inventory=EVERYONE, limit=EVERYONE, with_gateway=True, accident=None):
        numbers = itertools.count()

        @contextmanager
        def watcher(run, batch):
            going = [self.fleet.machines[run.addresses[host]] for host in batch]
            if accident and next(numbers) == accident[0]:
                self.bring_about(accident[1], going)
            with self.keeping_models_served(run, batch):
                yield

        stamp, sets_up = str(next(self.stamps)), with_gateway and playbook == "deploy"
        run = Run(
            self.fleet, playbook, inventory, limit, sets_up, watcher, stamp, self.lost_names() + self.idle_names()
        )
        stopped = run.play()
        note(f"{playbook}: { {host: plan.get('change') for host, plan in run.plans.items()} } -> {stopped}")
        for machine in self.fleet.machines.values():
            machine.fault_at.clear()
            machine.now += 60
            assert machine.cut_requests == 0
        return run, stopped

    def bring_about(self, accident, going):
        if accident == "killed":
            raise Killed
        if isinstance(accident, tuple):
            self.suffer([accident])
        elif going:
            going[0].fault_at = {len(going[0].steps) + accident: "killed"}

    @contextmanager
    def keeping_models_served(self, run, batch):
        """The hosts of a batch change at the same time, so it is the worst moment of each that counts."""
        before, listed = self.fleet.serving(), self.fleet.listed()
        for machine in self.fleet.machines.values():
            machine.lapsed.clear()
        try:
            yield
        finally:
            after = self.fleet.serving()
            for name, servers in before.items():
                steady = servers & after.get(name, set())
                if all(name in self.fleet.machines[address].lapsed for address in steady):
                    assert self.is_excused(run, batch, name, listed[name]), f"{name} went unserved during {batch}"

    def is_excused(self, run, batch, name, listed):
        """Its only host had to restart, and the plan said so; or the operator stopped all that should serve it."""
        if run.playbook == "remove" and not self.fleet.has_gateway:
            return True  # it has nobody to ask
        if run.playbook == "deploy" and not self.fleet.has_gateway and name not in self.site.should_serve():
            return True  # the inventory speaks for a host that is off
        going = {run.addresses[host]: host for host in batch}
        wanted = {address: state == "present" for address, state in listed.items()}
        for host, plan in run.plans.items():
            member = plan.get("outcome", {}).get("member")
            if run.addresses[host] in listed:
                wanted[run.addresses[host]] = bool(member) and served_names(member).get(name) == "present"
        announced = any(f"No other host serves {name}" in text for host in batch for text in run.notes.get(host, []))
        return not any(wanted.values()) or (len(listed) == 1 and listed.keys() <= going.keys() and announced)


TestOperations = Operations.TestCase
# Shrinking a failure would take many minutes.
TestOperations.settings = settings(
    max_examples=int(os.environ.get("CPUSERVE_TEST_HISTORIES", "25")), stateful_step_count=6, phases=[Phase.generate]
)

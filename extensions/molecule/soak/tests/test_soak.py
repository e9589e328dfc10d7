"""Random edits, faults, limits and interruptions, with the real playbooks, HAProxy and systemd, under load.

An operation is an edit of the inventory, a fault, or a run of a playbook. About a third are runs.
"""

import os
import random
import time
from collections import Counter
from contextlib import ExitStack
from threading import Timer

from lab.benches import SERVED, SIDE
from support import traffic
from support.certificates import authority_of, pair
from support.local import wait_until
from support.site import FIRST_PORT, HostEntry, Site

OPERATIONS, SEED = int(os.environ.get("OPERATIONS", "200")), int(os.environ.get("SEED", "1"))
KINDS = {"edit": 9, "fault": 4, "run": 7}
CLEAN_RUN_EVERY = 50


class Soak:
    def __init__(self, ops, api):
        self.ops, self.api, self.chance = ops, api, random.Random(SEED)
        self.gate, *self.machines = (container.name for container in ops.bench.containers)
        entries = [HostEntry(name, side="absent" if name == self.machines[-1] else "present") for name in self.machines]
        # vLLM has this flag, so the plan lets it through. The stand-in does not.
        self.site = Site({entry.name: entry for entry in entries}, "lab/other", {"extra_args": ["--seed=1"]})
        self.certificates = {}
        for name in self.machines:
            address = ops.bench.container(name).address
            self.certificates[name] = pair(authority_of(ops.bench), name, f"{name}-renamed", address)
        self.outage, self.tally = ExitStack(), Counter()
        self.off = None

    def edit(self):
        """Any, as long as two hosts should serve each model. The test on fakes covers a model's only host."""
        while True:
            before = self.site.copy()
            said = self.site.edit(self.chance)
            if [len(hosts) > 1 for hosts in self.site.should_serve().values()] == [True, True]:
                return said
            self.site = before

    def fault(self):
        """The load pauses for it, so that every request that fails is a run's doing."""
        machine, what = self.chance.choice(self.machines), self.chance.choice(["default", "side", "power"])
        if self.off and (what == "power" or machine == self.off):
            self.outage.close()
            machine, what, self.off = self.off, "power is back", None
        elif what == "power":
            self.off = machine
            self.outage.enter_context(self.ops.bench.container(machine).powered_off())
        else:
            self.ops.host(machine).run(f"systemctl stop cpuserve-vllm-{what}-0")
        # A host that has gone silent fails two checks of five seconds each.
        time.sleep(14 if what == "power" else 5)
        return f"{machine}: {what}"

    def run(self):
        playbook = self.chance.choice(["deploy"] * 6 + ["restart", "rollback"])
        chosen = self.chance.sample(self.machines, self.chance.choice([1, 1, 2, 3]))
        names = [self.site.hosts[machine].name for machine in chosen] + [self.gate] * self.chance.randrange(2)
        is_slice, kill_after = self.chance.random() < 0.25, self.chance.choice([None, None, self.chance.uniform(5, 30)])
        self.write_inventory(chosen if is_slice else self.machines)
        status = self.under_load(playbook, "--limit", ",".join(names), kill_after=kill_after)
        self.tally[f"exit {status}"] += 1
        return f"{playbook} on {names}{' as a slice' * is_slice}: exit {status}"

    def clean_run(self):
        self.outage.close()
        self.off, self.site.is_flawed = None, False
        self.write_inventory(self.machines)
        names = {entry.name for entry in self.site.hosts.values()}
        former = [name for machine in self.machines for name in (machine, f"{machine}-renamed") if name not in names]
        time.sleep(5)
        assert self.under_load("deploy", vllm_gateway_removed_hosts=former) == 0, self.output[-6000:]
        assert set(self.ops.play("deploy", "--check", vllm_gateway_removed_hosts=former).changed.values()) == {0}
        for name, machines in self.site.should_serve().items():
            assert {traffic.ask(self.api, name, tokens=1).partition(":")[0] for _ in range(24)} == machines

    def under_load(self, playbook, *options, kill_after=None, **variables):
        served = [name for name in (SERVED, SIDE) if self.is_served(name)]
        with ExitStack() as stack:
            loads = {name: traffic.steady_load(self.api, name, 1, **traffic.HALF_A_SECOND) for name in served}
            loads = {name: stack.enter_context(load) for name, load in loads.items()}
            with self.ops.playing(playbook, *options, **variables) as process:
                timer = Timer(kill_after or 3600, os.killpg, (process.pid, 9))
                timer.start()
                self.output = process.communicate()[0]
                timer.cancel()
            self.wait_for_detached_steps()
        self.tally["answered"] += sum(answers.total() for answers, _failures in loads.values())
        for name, (_answers, failures) in loads.items():
            is_announced = f"No other host serves {name}" in self.output
            self.tally["failed in an announced gap"] += failures.total() * is_announced
            assert is_announced or not failures, f"{failures}\n{self.output[-9000:]}"
        assert "Traceback" not in self.output, self.output[-9000:]
        return process.returncode

    def is_served(self, name):
        return isinstance(traffic.burst(self.api, name, 1, 1)[0], str)

    def wait_for_detached_steps(self):
        """One that a killed play leaves behind finishes by itself."""
        for name in {self.gate, *self.machines} - {self.off}:
            wait_until(lambda name=name: "cpuserve.lock" not in self.ops.host(name).check_output("lslocks"), 180)

    def write_inventory(self, machines):
        self.ops.inventory = self.ops.bench.inventory
        with self.ops.edited_inventory() as inventory:
            inventory["vars"] |= {"vllm_gateway_port": FIRST_PORT, "ansible_timeout": 4}
            ways, inventory["children"]["vllm"]["hosts"] = inventory["hosts"], {}
            for machine in self.machines:
                way, variables = ways.pop(machine), self.site.variables(machine) | self.certificates[machine]
                if machine in machines:
                    own = {f"vllm_{name}": value for name, value in variables.items()}
                    inventory["children"]["vllm"]["hosts"][self.site.hosts[machine].name] = way | own


def test_random_operations(ops, api):
    soak = Soak(ops, api)
    with soak.outage:
        soak.clean_run()
        for number in range(1, OPERATIONS + 1):
            (kind,) = soak.chance.choices(list(KINDS), KINDS.values())
            soak.tally[kind] += 1
            print(f"{time.strftime('%T')} {number}: {kind} {getattr(soak, kind)()}", flush=True)
            if number % CLEAN_RUN_EVERY == 0 or number == OPERATIONS:
                soak.clean_run()
    print(dict(soak.tally))

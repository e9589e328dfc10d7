"""Random edits, faults, limits and interruptions, with the real playbooks, HAProxy and systemd, under load.

An operation is an edit of the inventory, a fault, or a run of a playbook. About a third are runs, and in a third of
those a second operator runs another at the same time. Clients come through the floating address of two gateways.
"""

import json
import os
import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Timer

import openai

from lab.benches import API_KEY, SERVED, SIDE
from support import traffic
from support.certificates import authority_of, pair
from support.local import wait_until
from support.site import FIRST_PORT, HostEntry, Site
from support.uploads import idle_connections

OPERATIONS, SEED = int(os.environ.get("OPERATIONS", "200")), int(os.environ.get("SEED", "1"))
KINDS = {"edit": 9, "outage": 3, "mishap": 3, "run": 7}
CLEAN_RUN_EVERY = 50
MEASURING = {"vllm_benchmark_mode": "capacity", "vllm_tune_minutes": 1, "vllm_custom_workloads": {"chat": {"osl": 20}}}


class Soak:
    def __init__(self, ops):
        self.ops, self.chance, self.keys = ops, random.Random(SEED), {"app": API_KEY}
        first, *self.machines, last = (container.name for container in ops.bench.containers)
        self.gates, self.url = [first, last], f"https://{ops.bench.floating_address}:{FIRST_PORT}"
        entries = [HostEntry(name, side="absent" if name == self.machines[-1] else "present") for name in self.machines]
        # vLLM has this flag, so the plan lets it through. The stand-in does not.
        self.site = Site({entry.name: entry for entry in entries}, "lab/other", {"extra_args": ["--seed=1"]})
        self.certificates = {}
        for name in self.machines:
            address = ops.bench.container(name).address
            self.certificates[name] = pair(authority_of(ops.bench), name, f"{name}-renamed", address)
        self.power_cut, self.tally = ExitStack(), Counter()
        self.off = None

    def client(self, key=API_KEY):
        """A new one each time, since no connection survives a move of the address."""
        return traffic.client(self.url, key, self.ops.ca).with_options(timeout=60)

    def edit(self):
        """Any, as long as two hosts should serve each model. The test on fakes covers a model's only host."""
        if self.chance.random() < 0.05:
            self.keys[f"team-{len(self.keys)}"] = f"key-of-team-{len(self.keys)}"
            return "a new key"
        while True:
            before = self.site.copy()
            said = self.site.edit(self.chance)
            if [len(hosts) > 1 for hosts in self.site.should_serve().values()] == [True, True]:
                return said
            self.site = before

    def outage(self):
        """It lasts until a run mends it. The load pauses for it, so that every request that fails is a run's doing."""
        machine, what = self.chance.choice(self.machines), self.chance.choice(["default", "side", "power"])
        if self.off and (what == "power" or machine == self.off):
            self.power_cut.close()
            machine, what, self.off = self.off, "power is back", None
        elif what == "power":
            self.off = machine
            self.power_cut.enter_context(self.ops.bench.container(machine).powered_off())
        else:
            self.ops.host(machine).run(f"systemctl stop cpuserve-vllm-{what}-0")
        # A host that has gone silent fails two checks of five seconds each.
        time.sleep(14 if what == "power" else 5)
        return f"{machine}: {what}"

    def mishap(self):
        """The fleet must get over it by itself. Only the requests that meet it first may fail."""
        served, (active,) = self.served(), wait_until(self.ops.holders)
        what = self.chance.choice(["sicken", "crash", "idle clients", "killed gateway", "unplugged gateway"])
        with ExitStack() as stack:
            if what in ("sicken", "crash"):
                with suppress(openai.APIError):
                    traffic.stream(self.client(), SERVED, traffic.say(str(uuid.uuid4())), extra_body={"fault": what})
            elif what == "idle clients" and served:
                stack.enter_context(idle_connections(self.ops.bench.floating_address, FIRST_PORT, 2700, tls=True))
                with suppress(openai.APIError):
                    traffic.ask(self.client().with_options(timeout=1), SERVED, extra_body={"token_seconds": 600})
            elif what == "killed gateway":
                self.ops.host(active).check_output("systemctl kill --signal=KILL cpuserve-fleet-gateway")
            elif what == "unplugged gateway":
                stack.enter_context(self.ops.bench.container(active).unplugged())
            time.sleep(5)
            # The replica that it has hit may be the last, and be backing off.
            wait_until(lambda: served <= self.served(), 330)
            with ExitStack() as stack_of_loads:
                loads = self.loads(served, stack_of_loads)
                time.sleep(2)
        assert [failures for _answers, failures in loads.values()] == [{}] * len(served)
        # A gateway that has just started takes every host to be up until it has checked.
        time.sleep(14 * what.endswith("gateway") * bool(self.off) + 3)
        return what

    def run(self):
        chosen = [self.chance.sample(self.machines, self.chance.choice([1, 1, 2, 3])) for _ in range(2)]
        chosen = chosen[: self.chance.choice([1, 1, 2])]
        is_slice = self.chance.random() < 0.25
        self.write_inventory({machine for own in chosen for machine in own} if is_slice else self.machines)
        runs = []
        for machines in chosen:
            playbook = self.chance.choice(["deploy"] * 10 + ["restart", "rollback"] * 2 + ["tune", "benchmark"])
            names = [self.site.hosts[machine].name for machine in machines]
            names += self.chance.sample(self.gates, self.chance.choice([0, 0, 1, 2, 2]))
            kill_after = self.chance.choice([None, None, self.chance.uniform(5, 30)])
            runs.append((playbook, ["--limit", ",".join(names)], kill_after))
        statuses = self.under_load(runs)
        self.tally.update([*(f"exit {status}" for status in statuses), *["two operators"] * (len(runs) - 1)])
        said = (
            f"{playbook} on {limit[1]}: exit {status}"
            for (playbook, limit, _), status in zip(runs, statuses, strict=True)
        )
        return " beside ".join(said) + " as a slice" * is_slice

    def clean_run(self):
        self.power_cut.close()
        self.off, self.site.is_flawed = None, False
        self.write_inventory(self.machines)
        names = {entry.name for entry in self.site.hosts.values()}
        former = [name for machine in self.machines for name in (machine, f"{machine}-renamed") if name not in names]
        time.sleep(5)
        assert self.under_load([("deploy", [], None)], vllm_gateway_removed_hosts=former) == [0], self.output[-6000:]
        assert set(
            self.ops.play("deploy", "--check", **MEASURING, vllm_gateway_removed_hosts=former).changed.values()
        ) == {0}
        for name, machines in self.site.should_serve().items():
            api = self.client([*self.keys.values()][-1])
            assert {traffic.ask(api, name, tokens=1).partition(":")[0] for _ in range(24)} == machines

    def under_load(self, runs, **variables):
        def play(run):
            playbook, options, kill_after = run
            with self.ops.playing(playbook, *options, **MEASURING, **variables) as process:
                timer = Timer(kill_after or 900, os.killpg, (process.pid, 9))
                timer.start()
                output = process.communicate()[0]
                timer.cancel()
            assert kill_after or process.returncode >= 0, f"It never ended.\n{output[-9000:]}"
            return process.returncode, output

        served = self.served()
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            loads = self.loads(served, stack)
            statuses, outputs = zip(*pool.map(play, runs), strict=True)
            self.wait_for_detached_steps()
        self.output = "\n\n".join(output[-14000:] for output in outputs)
        for name, (_answers, failures) in loads.items():
            is_announced = any(f"No other host serves {name}" in output for output in outputs)
            self.tally["failed in an announced gap"] += failures.total() * is_announced
            assert is_announced or not failures, f"{failures}\n{self.output}"
        assert not any("Traceback" in output for output in outputs), self.output
        if all(status == 0 for status in statuses):
            changes = {playbook for playbook, _options, _kill_after in runs} - {"tune", "benchmark"}
            assert (self.should_be_served() if changes else served) <= self.served(), self.output
        return list(statuses)

    def loads(self, names, stack):
        loads = {}
        for name in sorted(names):
            stack.callback(lambda name=name: self.tally.update(answered=loads[name][0].total()))
            load = traffic.steady_load(self.client(), name, 1, distinct=True, **traffic.HALF_A_SECOND)
            loads[name] = stack.enter_context(load)
        return loads

    def served(self):
        return {name for name in (SERVED, SIDE) if isinstance(traffic.burst(self.client(), name, 1, 1)[0], str)}

    def should_be_served(self):
        """As the gateway that clients reach has it."""
        state = json.loads(
            self.ops.host(self.ops.holders()[0]).file("/etc/cpuserve/fleet-gateway/gateway.json").content
        )
        offers = (offer for member in state["members"].values() for offer in member["offers"])
        return {name for offer in offers if offer["state"] == "present" for name in offer["served_names"]}

    def wait_for_detached_steps(self):
        """One that a killed play leaves behind finishes by itself."""
        for name in {*self.gates, *self.machines} - {self.off}:
            wait_until(lambda name=name: "cpuserve.lock" not in self.ops.host(name).check_output("lslocks"), 180)

    def write_inventory(self, machines):
        self.ops.inventory = self.ops.bench.inventory
        with self.ops.edited_inventory() as inventory:
            inventory["vars"] |= {"vllm_gateway_port": FIRST_PORT, "ansible_timeout": 4}
            for group in inventory["children"].values():
                group["vars"]["vllm_api_keys"] = self.keys
            ways, inventory["children"]["vllm"]["hosts"] = inventory["hosts"], {}
            for machine in self.machines:
                way, variables = ways.pop(machine), self.site.variables(machine) | self.certificates[machine]
                if machine in machines:
                    own = {f"vllm_{name}": value for name, value in variables.items()}
                    inventory["children"]["vllm"]["hosts"][self.site.hosts[machine].name] = way | own


def test_random_operations(ops):
    soak = Soak(ops)
    with soak.power_cut:
        soak.clean_run()
        for number in range(1, OPERATIONS + 1):
            (kind,) = soak.chance.choices(list(KINDS), KINDS.values())
            soak.tally[kind] += 1
            print(f"{time.strftime('%T')} {number}: {kind} {getattr(soak, kind)()}", flush=True)
            if number % CLEAN_RUN_EVERY == 0 or number == OPERATIONS:
                soak.clean_run()
    print(dict(soak.tally))

"""A host in memory, for the real rollout code: its systemd, its gateway, its engines and its clock.

Only the ways out of that code are replaced: running a command, asking HAProxy or the kernel, and an HTTP request.
"""

import json
import re
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths, system
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs, history, proof, rollout
from ansible_collections.cpuserve.llm.plugins.module_utils._service.rollout import Rollout
from ansible_collections.cpuserve.llm.plugins.module_utils._system import haproxy, network
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.replica_files import SECRETS_HEADER
from support.deployment import after, deploy

START_SECONDS, REQUEST_SECONDS = 3, 10


class Killed(BaseException):
    """The host lost power, so no handler in the code under test may run on."""


def service_of(replica):
    return replica.rpartition("-")[0]


@dataclass
class Engine:
    unit_text: str
    ready_at: float
    invocation: str

    @property
    def port(self):
        return int(re.search(r"--port=(\d+)", self.unit_text)[1])


@dataclass
class FakeHost:
    root: Path
    now: float = 0
    engines: dict = field(default_factory=dict)
    enabled: set = field(default_factory=set)
    # What the gateway was told to leave out, and when each replica's last request will end.
    resting: dict = field(default_factory=dict)
    # Every action that changes the host, and what happens in place of the one with this number.
    steps: list = field(default_factory=list)
    fault_at: dict = field(default_factory=dict)
    # Text in a unit -> how its engine misbehaves: "dies", "hangs", "mute" or "wrong cache".
    flaws: dict = field(default_factory=dict)
    request_seconds: float = REQUEST_SECONDS
    cut_requests: int = 0
    fewest_serving: int | None = None
    routed: list = field(default_factory=list)
    planned: dict | None = None
    # Replica -> the port that the gateway sends its requests to; and port -> when its last request will end.
    ports: dict = field(default_factory=dict)
    busy_until: dict = field(default_factory=dict)
    available_memory: int = 1 << 40

    def take_over(self, monkeypatch):
        for name, value in list(vars(paths).items()):
            if isinstance(value, Path):
                monkeypatch.setattr(paths, name, self.root / value.relative_to("/"))
        monkeypatch.setattr(paths, "started_with", lambda name: self.root / f"run/cpuserve-vllm-{name}/started-with")
        monkeypatch.setattr(system, "subprocess", SimpleNamespace(**{**vars(subprocess), "run": self._run}))
        monkeypatch.setattr(system.os, "fsync", lambda _descriptor: None)
        monkeypatch.setattr(haproxy.Haproxy, "_ask", lambda _self, *asked: self._ask_gateway(*asked))
        monkeypatch.setattr(proof.Endpoint, "request", lambda endpoint, path, *_a, **_o: self._http(endpoint, path))
        monkeypatch.setattr(network, "connections_to", lambda port: int(self.now < self.busy_until.get(port, 0)))
        monkeypatch.setattr(rollout, "available_memory", lambda _tree: self.available_memory)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "sleep", self._sleep)
        return self

    def stage(self, **variables):
        """Plans and stores a configuration as the role does, and leaves what it would have downloaded."""
        return self.store(deploy(self.planned and after(self.planned), **{"replicas": 2, **variables}))

    def store(self, planned):
        wanted = planned["stage"]["configuration"]
        planned_anew = (name for name in wanted["record"]["fingerprints"] if service_of(name) in wanted["services"])
        secrets = {f"{name}.secrets": SECRETS_HEADER for name in planned_anew}
        configs.store(wanted["id"], wanted["record"], wanted["files"] | secrets)
        for uses in wanted["record"]["uses"].values():
            for folder in (
                paths.RUNTIMES / uses["runtime"],
                paths.RUNTIMES / uses["overlay"],
                paths.CACHES / uses["cache"],
            ):
                folder.mkdir(parents=True, exist_ok=True)
        self.planned = planned
        return wanted["id"]

    def activate(self, config, states=None, restart=False, probes=None, planned_from=..., cover=None):
        planned_from = configs.linked(configs.CURRENT) if planned_from is ... else planned_from
        activation = self.rollout(states or {"default": "present"}, probes, cover)
        result = activation.activate(
            config, planned_from, restart, {"stamp": config, "undone": False}, self.event(config)
        )
        # The role's next task gives the gateway the new routes.
        self.routed, self.ports = (
            list(configs.record_of(config)["fingerprints"]),
            configs.ports_of(configs.record_of(config)),
        )
        self.resting = {name: end for name, end in self.resting.items() if name in self._switches()}
        return result

    @staticmethod
    def rollout(states, probes=None, cover=None):
        return Rollout(
            states, probes or {}, 300, 60, lambda _text: None, cover={"overlaps": {}, "holds": [], **(cover or {})}
        )

    def event(self, config):
        return {"name": history.name_at(2_000_000_000 + self.now), "config": config, "text": f"to {config}"}

    def deploy(self, **variables):
        config = self.stage(**variables)
        self.activate(config)
        return config

    def serving(self):
        return [name for name in self.routed if name not in self.resting and self._is_ready(self._behind(name))]

    def runs(self, config):
        """Whether exactly that configuration's replicas run, serve and would start at boot."""
        wanted = {
            name: configs.files_of(config, name)[f"{name}.service"]
            for name in configs.record_of(config)["fingerprints"]
        }
        running = {name: engine.unit_text for name, engine in self.engines.items()}
        return running == wanted and set(self.serving()) == self.enabled == set(wanted) and not self.resting

    def _behind(self, replica):
        """The engine that gets its requests."""
        spare = self.engines.get(paths.temporary(replica))
        return paths.temporary(replica) if spare and spare.port == self.ports.get(replica) else replica

    def _switches(self):
        return {*self.routed, *map(service_of, self.routed)}

    def _sleep(self, seconds):
        self.now += seconds

    def _flaw(self, engine):
        return next((flaw for text, flaw in self.flaws.items() if text in engine.unit_text), None)

    def _is_ready(self, name):
        engine = self.engines.get(name)
        return bool(engine) and self.now >= engine.ready_at and self._flaw(engine) not in ("dies", "hangs")

    def _step(self, text):
        """False if this action is to fail."""
        self.steps.append(text)
        fault = self.fault_at.get(len(self.steps))
        if fault == "killed":
            raise Killed
        return fault is None

    def _note_capacity(self):
        if self.fewest_serving is not None:
            self.fewest_serving = min(self.fewest_serving, len(self.serving()))

    def _run(self, command, **_options):
        program, *words = command
        verb, name = words[0], re.sub(r"^cpuserve-vllm-|\.service$", "", words[-1])
        if program == "journalctl":
            dying = any(self._flaw(engine) == "dies" for engine in self.engines.values())
            status, output = 0, "RuntimeError: Cannot allocate memory" if dying else ""
        elif verb == "show":
            status, output = 0, self._show(name)
        elif self._step(f"{verb} {name}"):
            status, output = 0, self._systemctl(verb, name, "--now" in words)
        else:
            status, output = 1, "Failed to connect to bus"
        self._note_capacity()
        return subprocess.CompletedProcess(command, status, output.encode())

    def _show(self, name):
        engine = self.engines.get(name)
        dead = engine and self._flaw(engine) == "dies" and self.now >= engine.ready_at
        state = {
            "LoadState": "loaded" if (paths.UNITS / paths.engine_unit(name)).exists() else "not-found",
            "ActiveState": "failed" if dead else "active" if engine else "inactive",
            "UnitFileState": "enabled" if name in self.enabled else "disabled",
            "InvocationID": engine.invocation if engine else "",
        }
        return "".join(f"{key}={value}\n" for key, value in state.items())

    def _systemctl(self, verb, name, now):
        if verb in ("enable", "disable"):
            (self.enabled.add if verb == "enable" else self.enabled.discard)(name)
        if verb in ("stop", "kill") or (verb == "disable" and now):
            ends = (
                max(self.resting.get(name, 0), self.busy_until.get(self.engines[name].port, 0))
                if self._is_ready(name)
                else 0
            )
            busy = name in map(self._behind, self.serving()) or self.now < ends
            self.cut_requests += busy
            self.engines.pop(name, None)
        if verb == "start" and name not in self.engines:
            texts = [path.read_text() for path in paths.instance_files(name).values() if path.exists()]
            system.write_text(paths.started_with(name), f"{paths.fingerprint(texts)}  -\n")
            self.engines[name] = Engine(texts[0], self.now + START_SECONDS, f"start-{len(self.steps)}-{self.now}")
        return ""

    def _ask_gateway(self, master, command):
        if master != paths.gateway_sockets(paths.HOST_GATEWAY) / "master.sock" or not self.routed:
            return None
        if command == "show proc":
            return "7 worker"
        if order := re.search(r"set server \S+/(\S+) state (\w+)", command):
            name, state = order.groups()
            self._step(f"{state} {name}")
            if state == "maint" and name in self._switches():
                self.resting.setdefault(name, self.now + self.request_seconds * (name in self.serving()))
            else:
                self.resting.pop(name, None)
            self._note_capacity()
            return ""
        if order := re.search(r"set server \S+/(\S+) addr \S+ port (\d+)", command):
            name, port = order[1], int(order[2])
            if self._step(f"redirect {name}"):
                self.busy_until[self.ports[name]] = self.now + self.request_seconds * (name in self.serving())
                self.ports[name] = port
            self._note_capacity()
            return ""
        rows = [(haproxy.backend_name(service_of(name)), name) for name in self.routed]
        rows += [(haproxy.ANNOUNCE, service) for service in dict.fromkeys(map(service_of, self.routed))]
        return "# pxname,svname,status,scur,qcur,addr\n" + "".join(
            f"{row[0]},{row[1]},{self._row(row[1])},0,127.0.0.1:{self.ports.get(row[1], 1)}\n" for row in rows
        )

    def _row(self, name):
        if name in self.resting:
            return f"MAINT,{int(self.now < self.resting[name])}"
        return "UP,1" if self._is_ready(self._behind(name)) else "DOWN,0"

    def _http(self, endpoint, path):
        found = (item for item in self.engines.items() if endpoint.url.endswith(f":{item[1].port}"))
        name, engine = next(found, (None, None))
        if not self._is_ready(name):
            return 0, "Connection refused"
        if path == "/metrics":
            blocks = self._planned_blocks(name) + (self._flaw(engine) == "wrong cache")
            return 200, f'vllm:cache_config_info{{block_size="128",num_gpu_blocks="{blocks}"}} 1.0'
        if path != "/health" and self._flaw(engine) == "mute":
            return 500, "Internal Server Error"
        return 200, json.dumps(
            {"choices": [{"text": "Paris", "finish_reason": "stop"}], "usage": {"completion_tokens": 1}}
        )

    @staticmethod
    def _planned_blocks(name):
        """A temporary replica may be a copy from the last good configuration."""
        replica, env = name.removesuffix(paths.temporary("")), paths.instance_files(name)[f"{name}.env"].read_text()
        current, last_good = configs.linked(configs.CURRENT), configs.linked(configs.LAST_GOOD)
        is_older = name != replica and configs.files_of(current, replica)[f"{replica}.env"] != env
        return configs.instances_of(configs.record_of(last_good if is_older else current))[replica][1]["kv_blocks"]

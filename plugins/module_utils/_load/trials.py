"""Tries settings on the host itself, in place of a service's replicas, and puts those back whatever happens."""

from __future__ import annotations

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Callable

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import SEARCH_PATH
from .._service import instances
from .._service.proof import Endpoint, Expected, prove
from .._service.rollout import Rollout
from .._service.rotation import Rotation
from .._system import systemd
from .generator import Generator, load_generator
from .meter import Meter, OutOfTime, planned_requests, workload_load
from .search import Settings, key_of, search

BALANCER = """
defaults
    mode http
    option http-no-delay
    option http-server-close
    timeout connect 5s
    timeout client 2h
    timeout server 2h
listen trial
    bind fd@{descriptor}
    balance leastconn
"""
# Where nothing meets the latency targets, the fastest still wins.
LEAST_GOOD_SHARE = 0.01
LONE_REQUESTS = 3


@dataclass
class Tuner:
    # The key of a set of settings -> its planned service, and each trial instance's files.
    candidates: Mapping[str, Mapping[str, Any]]
    goal: str
    targets: Mapping[str, float]
    rollout: Rollout
    deadline: float
    _good_shares: dict[str, float] = field(default_factory=dict)

    def tune(self, record: Mapping[str, Any], name: str, axes: Sequence[Sequence[Settings]]) -> dict[str, Any]:
        rotation = Rotation(self.rollout.drain_timeout, self.rollout.progress)
        replicas = [instance["name"] for instance in record["plan"]["services"][name]["instances"]]
        baseline = self.candidates[key_of({})]["service"]
        with self.rollout.restoring(), load_generator(baseline, record["uses"][name], seed=0) as generator:
            for replica in replicas:
                rotation.take_out(replica)
            systemd.control("stop", *map(paths.engine_unit, replicas))
            best, trials = search(axes, self.candidates, lambda settings: self._trial(settings, generator))
        if best.verdict == "out of time":
            raise OperatorError(
                "The time ran out while the planner's own choice was measured. Raise vllm_tune_minutes."
            )
        missed = self._good_shares[key_of(best.settings)] < 1 and self.targets
        return {
            "changed": True,
            "settings": best.settings,
            "gain": round(best.mean / trials[0].mean, 2),
            "trials": [asdict(trial) for trial in trials],
            "notes": [*rotation.warnings, *(["Even the best settings miss vllm_latency_targets."] if missed else [])],
        }

    @contextmanager
    def _trial(self, settings: Settings, generator: Generator) -> Iterator[Callable[[], float]]:
        service, files = (self.candidates[key_of(settings)][part] for part in ("service", "files"))
        label = ", ".join(f"{name} {value}" for name, value in settings.items()) or "the planner's choice"

        def progress(text: str) -> None:
            if time.monotonic() > self.deadline:
                raise OutOfTime
            self.rollout.progress(f"{label}: {text}")

        def score() -> float:
            count = planned_requests(service) if self.goal == "throughput" else 1
            result = meter.measure(workload_load(service, count, max(count, LONE_REQUESTS)))
            if result["failed"]:
                raise OperatorError(f"{result['failed']} request(s) failed with {label}: {result['first_error']}.")
            self._good_shares[key_of(settings)] = result["good_share"]
            return round(float(result["tokens_per_second"] * max(LEAST_GOOD_SHARE, result["good_share"])), 4)

        try:
            progress("starting")
            self._start(service, files, progress)
            with _balancer([instance["port"] for instance in service["instances"]]) as url:
                meter = Meter(generator, url, service, self.targets, progress, self.deadline)
                generator.seed = 0  # every trial gets the same prompts
                meter.warm_up()
                yield score
        finally:
            for instance in service["instances"]:
                instances.discard(instance["name"])

    def _start(self, service: Mapping[str, Any], files: Mapping[str, Any], progress: Callable[[str], None]) -> None:
        # They are never enabled, and are in no configuration: a reboot or the next deploy clears them away.
        for instance in service["instances"]:
            instances.install(instance["name"], files[instance["name"]])
            systemd.start(paths.engine_unit(instance["name"]))
        expected = Expected(service["served_names"][0], service["api"], answer_timeout=self.rollout.start_timeout)
        for instance in service["instances"]:
            unit = paths.engine_unit(instance["name"])
            prove(Endpoint.local(instance["port"]), expected, unit, self.rollout.start_timeout, progress)


@contextmanager
def _balancer(ports: Sequence[int]) -> Iterator[str]:
    """The host's gateway must keep clients away from a trial, so the load gets a small one of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        servers = "".join(f"    server trial-{port} 127.0.0.1:{port}\n" for port in ports)
        config = Path(folder, "haproxy.cfg")
        config.write_text(
            f"global\n    nbthread 1\n    maxconn 2048\n    user {paths.USER}"
            + BALANCER.format(descriptor=listener.fileno())
            + servers
        )
        command = [shutil.which("haproxy", path=SEARCH_PATH) or "haproxy", "-db", "-f", str(config)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()  # or a load would wait for ever on a balancer that had died
            try:
                yield url
            finally:
                process.kill()

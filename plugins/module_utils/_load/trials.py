"""Tries settings on the host itself, in place of a service's replicas, and puts those back whatever happens."""

from __future__ import annotations

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from .._base import paths
from .._base.errors import OperatorError
from .._base.reservation import give_way_if_asked
from .._base.system import SEARCH_PATH
from .._contracts.interface import Interface
from .._contracts.load import LatencyTargets
from .._contracts.plan import Goal
from .._contracts.record import Record
from .._contracts.tuning import Candidate, Settings, TuningResult
from .._gateway.rotation import Rotation
from .._service import instances
from .._service.proof import Expected, prove
from .._service.rollout import Rollout
from .._system import systemd
from .._system.endpoint import Endpoint
from .generator import Generator, load_generator
from .meter import Meter, OutOfTime, planned_requests, workload_load
from .search import key_of, search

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
    """Runs the search. A trial starts engines with one set of settings, and scores a few loads on them."""

    # By the key of their settings.
    candidates: Mapping[str, Candidate]
    goal: Goal
    targets: LatencyTargets
    rollout: Rollout
    deadline: float
    _good_shares: dict[str, float] = field(default_factory=dict)

    def tune(self, record: Record, name: str, axes: Sequence[Sequence[Settings]]) -> TuningResult:
        rotation = Rotation(self.rollout.drain_timeout, self.rollout.progress)
        replicas = [instance["name"] for instance in record["plan"]["services"][name]["instances"]]
        baseline = self.candidates[key_of({})]["service"]
        interface = baseline["interface"]
        with self.rollout.restoring(), load_generator(baseline, interface, record["uses"][name], seed=0) as generator:
            for replica in replicas:
                rotation.take_out(replica)
            systemd.control("stop", *map(paths.engine_unit, replicas))
            best, trials = search(axes, self.candidates, lambda settings: self._trial(settings, generator, interface))
        if best.verdict == "out of time":
            raise OperatorError(
                "The time ran out while the planner's own choice was measured. Raise vllm_tune_minutes."
            )
        missed = self._good_shares[key_of(best.settings)] < 1 and self.targets
        return {
            "changed": True,
            "settings": best.settings,
            "gain": round(best.mean / trials[0].mean, 2),
            "trials": [
                {"settings": trial.settings, "scores": trial.scores, "verdict": trial.verdict} for trial in trials
            ],
            "notes": [*rotation.warnings, *(["Even the best settings miss vllm_latency_targets."] if missed else [])],
        }

    @contextmanager
    def _trial(self, settings: Settings, generator: Generator, interface: Interface) -> Iterator[Callable[[], float]]:
        candidate = self.candidates[key_of(settings)]
        service = candidate["service"]
        label = ", ".join(f"{name} {value}" for name, value in settings.items()) or "the planner's choice"

        def progress(text: str) -> None:
            give_way_if_asked()
            if time.monotonic() > self.deadline:
                raise OutOfTime
            self.rollout.progress(f"{label}: {text}")

        def score() -> float:
            count = planned_requests(service) if self.goal == "throughput" else 1
            result = meter.measure(workload_load(service, count, max(count, LONE_REQUESTS)))
            if result["failed"]:
                raise OperatorError(f"{result['failed']} request(s) failed with {label}: {result['first_error']}.")
            self._good_shares[key_of(settings)] = result["good_share"]
            return round(result["tokens_per_second"] * max(LEAST_GOOD_SHARE, result["good_share"]), 4)

        try:
            progress("starting")
            self._start(candidate, interface, progress)
            with _balancer([instance["port"] for instance in service["instances"]]) as url:
                meter = Meter(generator, url, service, interface, self.targets, progress, self.deadline)
                generator.seed = 0  # every trial gets the same prompts
                meter.warm_up()
                yield score
        finally:
            for instance in service["instances"]:
                instances.discard(instance["name"])

    def _start(self, candidate: Candidate, interface: Interface, progress: Callable[[str], None]) -> None:
        service, files = candidate["service"], candidate["files"]
        # They are never enabled, and are in no configuration: a reboot or the next deploy clears them away.
        for instance in service["instances"]:
            instances.install(instance["name"], files[instance["name"]])
            systemd.start(paths.engine_unit(instance["name"]))
        expected = Expected(service["served_names"][0], interface, answer_timeout=self.rollout.start_timeout)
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

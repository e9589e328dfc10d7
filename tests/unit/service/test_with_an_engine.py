"""The watchdog, the measuring code and the module probe, against the stand-in engine on loopback."""

import importlib.util
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.action._helpers import helper_texts
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install.engine_python import Python
from ansible_collections.cpuserve.llm.plugins.module_utils._load.generator import Load, Target, generator_process
from ansible_collections.cpuserve.llm.plugins.module_utils._load.meter import Meter
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import interface_for
from lab import ROOT
from lab.models import TINY, write_model
from support import local, planning, released


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    planned = planning.plan(served=planning.model(TINY), served_names=["tiny"], replicas=1, port=local.free_port())
    service = planned["services"]["default"]
    with local.standin(write_model(tmp_path_factory.mktemp("model")), service["instances"][0]) as process:
        local.wait_until_healthy(service["instances"][0]["port"])
        yield service | {"pid": process.pid}


@pytest.fixture
def watchdog(tmp_path, monkeypatch):
    """As it is installed: beside the one module that it imports."""
    texts = helper_texts("watchdog")
    (tmp_path / "watchdog.py").write_text(texts["script"])
    (tmp_path / "upgrade.py").write_text(texts["upgrade"])
    monkeypatch.syspath_prepend(tmp_path)
    spec = importlib.util.spec_from_file_location("watchdog", tmp_path / "watchdog.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.PATIENCE_SECONDS = 1
    return module


def test_the_watchdog_tells_a_frozen_worker_from_one_that_answers(watchdog, service, tmp_path):
    (worker,) = Path(f"/proc/{service['pid']}/task/{service['pid']}/children").read_text().split()
    replica = watchdog.Replica(service["instances"][0], interface_for("chat"), "tiny")
    # No systemd runs the stand-in, so its processes are shown in a /proc of their own, as those of the unit.
    for pid in (str(service["pid"]), worker):
        (tmp_path / "proc" / pid).mkdir(parents=True)
        (tmp_path / "proc" / pid / "cgroup").write_text(f"0::/system.slice/{replica.unit}\n")
        (tmp_path / "proc" / pid / "stat").symlink_to(f"/proc/{pid}/stat")
    watchdog.Path, replica.start = lambda _proc: tmp_path / "proc", lambda: "the same start"
    before, watchdog.PATIENCE_SECONDS = replica.tokens(), 20
    assert (list(replica.worker_seconds()), replica.status_for(replica.proof, "the same start")) == ([worker], 200)
    assert len(before) == 1
    assert replica.tokens() != before
    watchdog.PATIENCE_SECONDS = 1
    os.kill(int(worker), signal.SIGSTOP)
    try:
        assert replica.status_for(replica.cheapest, "the same start") is None
    finally:
        os.kill(int(worker), signal.SIGCONT)


def standin_target():
    interface = interface_for("chat")
    interface["load_generator"]["env"]["PYTHONPATH"] = str(ROOT / "tests/lab/standin")
    return Target(interface, "/srv/a $folder", "tiny")


def test_a_measured_load_has_every_figure_that_the_release_had(service):
    target, url = standin_target(), f"http://127.0.0.1:{service['instances'][0]['port']}"
    with generator_process(Python([sys.executable], {}), target, seed=0) as generator:
        measured = Meter(generator, url, service, target.interface, {}, print).measure(Load(2, 4, 16, 3))
    stored = released.stored_json(released.LAST, "capacity/default.json")["prompts"][0]
    assert (stored.keys() - measured.keys(), measured["completed"], measured["failed"]) == (set(), 4, 0)


def test_a_generator_that_dies_is_named_with_the_cause():
    target = replace(standin_target(), interface=interface_for("chat"))
    target.interface["load_generator"]["program"] = "raise MemoryError"
    with (
        generator_process(Python([sys.executable], {}), target, seed=0) as generator,
        pytest.raises(OperatorError, match="vllm bench serve failed: out of memory"),
    ):
        generator.run("http://127.0.0.1:1", Load(1, 1, 1, 1), lambda: None)


def test_probe_works_delegated_in_a_loop_without_logging_and_in_the_background(service, tmp_path):
    instance = service["instances"][0]
    options = {"url": f"http://127.0.0.1:{instance['port']}", "model": "tiny", "api_key": "a-key", "timeout": 5}
    looped = {"loop": ["chat", "completion"], "no_log": True, "delegate_to": "localhost", "register": "looped"}
    checks = [
        f"looped.results | map(attribute='kv_blocks') | list == {[instance['kv_blocks']] * 2}",
        "'word' in background.answer",
        "'value of api must be one of' in wrong.msg",
    ]
    tasks = [
        {"cpuserve.llm.probe": options | {"api": "{{ item }}", "kv_blocks": instance["kv_blocks"]}, **looped},
        {"cpuserve.llm.probe": options, "async": 60, "poll": 1, "register": "background"},
        {"cpuserve.llm.probe": options | {"api": "song"}, "ignore_errors": True, "register": "wrong"},
        {"ansible.builtin.assert": {"that": checks}},
    ]
    play = {"hosts": "localhost", "gather_facts": False, "vars": {"ansible_async_dir": str(tmp_path)}, "tasks": tasks}
    (tmp_path / "probe.yml").write_text(yaml.safe_dump([play]))
    released.play(tmp_path, "probe.yml")

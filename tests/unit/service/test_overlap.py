"""A service's last replica restarts behind a temporary one: the real rollout, on a fake host."""

import itertools

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs, instances
from support.deployment import IMAGE, deploy, survey
from support.fake_host import FakeHost, Killed

NEW, IN_NEW_UNITS = {"replicas": 1, "max_model_len": 1024}, "--max-model-len=1024"


def staged(host, copy_of="new", **change):
    configurations = {"old": host.deploy(replicas=1), "new": host.stage(**NEW | change)}
    host.steps.clear()
    host.fewest_serving = 1
    return *configurations.values(), {"overlaps": {"default": configurations[copy_of]}}


@pytest.mark.parametrize("copy_of", ["new", "old"])
def test_a_temporary_replica_serves_from_before_the_stop_until_after_the_proof(host, copy_of):
    _old, new, cover = staged(host, copy_of)
    host.activate(new, cover=cover)
    wanted = ["start default-0.temp", "redirect default-0", "stop default-0", "start default-0", "redirect default-0"]
    assert [step for step in host.steps if step in wanted or "maint" in step] == wanted
    assert (host.runs(new), host.fewest_serving, host.cut_requests) == (True, 1, 0)
    assert instances.installed_instances() == ["default-0"]


@pytest.mark.parametrize("copy_of", ["new", "old"])
@pytest.mark.parametrize("flaw", ["dies", "hangs", "mute", "wrong cache"])
def test_a_change_that_fails_costs_no_request(host, copy_of, flaw):
    old, new, cover = staged(host, copy_of)
    host.flaws[IN_NEW_UNITS], before = flaw, host.engines["default-0"]
    with pytest.raises(OperatorError, match="The last good configuration is back"):
        host.activate(new, cover=cover)
    assert (host.runs(old), host.fewest_serving, host.cut_requests) == (True, 1, 0)
    assert (host.engines["default-0"] is before) == (copy_of == "new")


@pytest.mark.parametrize("fault", ["fails", "killed"])
@pytest.mark.parametrize("copy_of", ["new", "old"])
def test_a_fault_at_each_step_leaves_it_serving_and_the_next_run_converges(tmp_path, fault, copy_of):
    for number in itertools.count(1):
        with pytest.MonkeyPatch.context() as patch:
            host = FakeHost(tmp_path / str(number)).take_over(patch)
            _old, new, cover = staged(host, copy_of)
            host.fault_at = {number: fault}
            try:
                host.activate(new, cover=cover)
            except (OperatorError, Killed):
                assert host.serving() == ["default-0"], host.steps
            if len(host.steps) < number:
                break
            host.fault_at = {}
            host.activate(new, cover=cover)
            assert (host.runs(new), host.fewest_serving, host.cut_requests) == (True, 1, 0), host.steps
    assert number > 10


def test_memory_that_other_software_has_taken_is_left_alone(host):
    _old, new, cover = staged(host)
    host.available_memory = 1 << 20
    notes = host.activate(new, cover=cover)["notes"]
    assert "Other software has the memory" in notes[0]
    assert ("start default-0.temp" in host.steps, host.runs(new), host.cut_requests) == (False, True, 0)


def test_held_requests_are_not_sent_elsewhere_and_the_lease_ends_with_the_rollout(host):
    _old, new, _cover = staged(host)
    lease, seen, systemctl = paths.hold_lease("default"), [], host._systemctl
    lease.parent.mkdir(parents=True)
    host._systemctl = lambda *words: seen.append(lease.exists()) or systemctl(*words)
    host.activate(new, cover={"holds": ["default"]})
    assert (set(seen), lease.exists(), "maint default" in host.steps) == ({True}, False, False)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"install_source": "image", "image": IMAGE},
        {"engine": "sglang"},
        {"engine": "llamacpp", "model": "/srv/m.gguf"},
        {"engine": "ovms", "model": "/srv/converted"},
    ],
    ids=lambda given: given.get("engine", given.get("install_source", "wheel")),
)
def test_the_copy_shares_no_name_or_port_with_its_replica(host, given):
    config = host.store(deploy(survey("ubuntu-24.04"), replicas=1, **given))
    port = configs.ports_of(configs.record_of(config))["default-0"]
    free = instances.start_temporary(config, "default-0", port)
    text = "".join(path.read_text() for path in paths.instance_files("default-0.temp").values() if path.exists())
    settings = [line for line in text.splitlines() if not line.startswith("Description=")]
    assert [line for line in settings if "default-0" in line.replace("default-0.temp", "") or str(port) in line] == []
    assert f"port={free}" in text

"""What is particular to a host that runs an image, with the stand-in engine and a real registry and podman."""

import json

import pytest

from lab import models
from lab.benches import API_KEY, BENCHES, SERVED
from support import contract, traffic
from support.local import wait_until
from support.operator import Operator, edited_collection

HOST = "boxed"


@pytest.fixture(scope="module")
def ops():
    with BENCHES["standin-image"].running():
        yield Operator(BENCHES["standin-image"])


@pytest.fixture(scope="module")
def api(ops):
    return traffic.client(f"http://{ops.bench.containers[0].address}:8000", API_KEY)


def uses(ops):
    return json.loads(ops.host(HOST).file("/etc/cpuserve/current/record.json").content)["uses"]["default"]


def test_the_wheel_and_a_wrong_login_are_refused_before_anything_changes(ops):
    with ops.changing_nothing(HOST):
        words = r"needs glibc 2\.39, and the host has 2\.36\. Set vllm_install_source to auto or image"
        ops.fail(words, "plan", vllm_install_source="release")
        refused = ops.fail(
            "boxed +refused: .*HTTP 401.*vllm_registry_password", "deploy", vllm_registry_password="pw-41"
        )
    assert "pw-41" not in refused.output


def test_it_reads_a_folder_of_links_and_the_file_that_an_argument_names(ops, api, tmp_path):
    """As the Hub's own cache lays a model out."""
    host = ops.host(HOST)
    ops.upload(HOST, models.write_model(tmp_path / "blobs"), "/srv/the hub/blobs")
    script = "mkdir -p snapshots/1 && cd snapshots/1 && ln -s ../../blobs/* . && echo Hello > /srv/chat.jinja"
    host.check_output("sh -c %s", f"cd '/srv/the hub' && {script}")
    own = {"vllm_model": "/srv/the hub/snapshots/1", "vllm_extra_args": ["--chat-template=/srv/chat.jinja"]}
    secret = "a 'quoted\" $ecret 100%"
    assert "because glibc 2.36 is too old" in ops.play("deploy", vllm_extra_env={"SOME_TOKEN": secret}, **own).output
    assert traffic.ask(api, SERVED)
    inside = "podman exec cpuserve-vllm-default-0"
    assert host.check_output(f"{inside} sh -c 'cat /srv/chat.jinja; printenv SOME_TOKEN'") == f"Hello\n{secret}"
    assert "ecret" not in host.check_output("ps axww; journalctl --unit=cpuserve-vllm-default-0")
    assert [host.run(f"{inside} {command}").failed for command in ("touch /srv/chat.jinja", "ls /etc/cpuserve")] == [
        True
    ] * 2


def test_a_change_to_our_package_keeps_the_image_and_the_history_keeps_the_older_overlay(ops, tmp_path):
    before, source = uses(ops), "packages/cpuserve-vllm/src/cpuserve_vllm/__init__.py"
    edited = Operator(ops.bench, edited_collection(tmp_path, source, lambda text: f"{text}EDITED = True\n"))
    output = edited.play("deploy", vllm_registry_password="no longer needed").output
    assert "gets a new overlay, on the same runtime" in output
    assert (uses(ops)["runtime"], uses(ops)["overlay"] == before["overlay"]) == (before["runtime"], False)
    edited.play("deploy", vllm_max_model_len=512)
    kept = {before["runtime"], before["overlay"], uses(ops)["overlay"]}
    assert set(ops.host(HOST).file("/opt/cpuserve/runtimes").listdir()) == kept


@pytest.mark.long
def test_a_deploy_pulls_again_what_an_operator_has_pruned(ops, api):
    host = ops.host(HOST)
    host.check_output("systemctl stop 'cpuserve-vllm-*' && podman image prune --all --force")
    ops.play("deploy")
    assert traffic.ask(api, SERVED)


@pytest.mark.long
def test_an_extra_package_is_added_only_if_the_image_lacks_it(ops):
    ops.play("deploy", vllm_extra_packages=["uv", "setuptools"])
    script = "import setuptools, uv; print(setuptools.__file__, uv.__file__)"
    files = ops.host(HOST).check_output("podman exec cpuserve-vllm-default-0 python3 -c %s", script).split()
    assert [file.split("/")[2] for file in files] == ["venv", "cpuserve"]


@pytest.mark.long
def test_benchmark_and_tune_run_in_the_image(ops):
    brief = {"vllm_workload": "brief", "vllm_custom_workloads": {"brief": {"isl": 128, "osl": 16}}}
    ops.play("deploy", **brief)
    ops.play("benchmark", vllm_benchmark_concurrency=[2], **brief)
    contract.check_benchmark(ops.report("benchmark.json")["hosts"][HOST]["default"]["loads"], 16)
    # Variables settle most of what it would try, which keeps the run short.
    ops.play("tune", vllm_dtype="float32", vllm_enforce_eager=False, **brief)
    assert "planner's choice" in json.dumps(ops.report("tune.json"))
    running = ops.host(HOST).check_output("podman ps --all --format={{.Names}}").split()
    assert sorted(running) == ["cpuserve-vllm-default-0", "cpuserve-vllm-default-1"]


@pytest.mark.long
def test_the_watchdog_restarts_a_frozen_replica(ops):
    before = ops.starts(HOST)[HOST]
    ops.host(HOST).check_output("kill -STOP %s", ops.worker(HOST))
    wait_until(lambda: "has hung" in ops.host(HOST).check_output("journalctl -u cpuserve-watchdog"), 200)
    wait_until(lambda: ops.starts(HOST)[HOST] != before and ops.rotation(HOST)["default-0"] == "UP", 120)
    assert len(set(before) & set(ops.starts(HOST)[HOST])) == 1

"""Changing a fleet that is in use."""

import openai
import pytest

from lab.benches import API_KEY, SERVED
from support import traffic
from support.local import wait_until

HOSTS = ("large", "medium", "small")


def monitored(ops):
    return sorted(file.stem.removeprefix("cpuserve-host-") for file in ops.bench.folder.glob("monitoring/targets/*"))


def served_model(api):
    return traffic.ask(api, SERVED, tokens=1).split()[1]


def test_a_second_key_and_a_change_that_restarts_every_replica_drop_nothing(ops, api):
    before = ops.starts(*HOSTS)
    with traffic.steady_load(api, SERVED, 6, at_least=500, **traffic.HALF_A_SECOND) as (answers, failures):
        ops.play("deploy", vllm_workload="code", vllm_api_keys={"app": {"keys": ["old-key-77aa", API_KEY]}})
    print(f"\nRestart of every replica: {answers.total()} answered, {failures.total()} failed.")
    assert failures == {}
    assert all(set(before[name]).isdisjoint(now) for name, now in ops.starts(*HOSTS).items())


def test_a_model_swap_and_the_end_of_a_key_rotation_drop_nothing(ops, api):
    old_client = traffic.client(ops.url("gate"), "old-key-77aa", ops.ca)
    assert traffic.ask(old_client, SERVED)
    with traffic.steady_load(api, SERVED, 6, at_least=500, **traffic.HALF_A_SECOND) as (answers, failures):
        ops.play("deploy", vllm_model="lab/other")
    with pytest.raises(openai.AuthenticationError):
        traffic.ask(old_client, SERVED)
    print(f"\nModel swap: {answers.total()} answered, {failures.total()} failed.")
    assert failures == {}
    assert {answer.split()[1] for answer in answers} == {"lab--tiny", "lab--other"}
    assert served_model(api) == "lab--other"


def test_a_rollback_drops_nothing_needs_no_hub_and_revives_no_key(ops, api):
    stale = {"vllm_api_keys": {"app": "old-key-77aa"}, "vllm_download_env": {"HF_ENDPOINT": "http://127.0.0.1:1"}}
    with traffic.unbroken_load(api, [SERVED], 4):
        ops.play("rollback", **stale)
    assert served_model(api) == "lab--tiny"
    for name in ("gate", *HOSTS):
        with pytest.raises(openai.AuthenticationError):
            traffic.client(ops.url(name), "old-key-77aa", ops.ca).models.list()
    assert set(ops.play("rollback").changed.values()) == {0}


def test_an_engine_that_cannot_start_stops_the_rollout_at_its_canary(ops, api):
    before = ops.starts("medium", "small")
    with traffic.steady_load(api, SERVED, 3) as (_answers, failures):
        # vLLM has this flag, so the plan lets it through. The stand-in does not.
        run = ops.fail("large: .*unrecognized arguments: --seed", "deploy", vllm_extra_args=["--seed=1"])
    assert "The last good configuration is back" in run.output
    assert (failures, ops.starts("medium", "small")) == ({}, before)
    # HAProxy says "UP 1/2" until its first check of a replica that was just put back.
    wait_until(lambda: set(ops.rotation("large").values()) == {"UP", "no check"})


def test_removal_takes_one_host_or_the_whole_fleet(ops, api):
    ops.play("remove", "--limit", "small")
    assert set(ops.rotation("gate", "fleet-gateway")) == {"large", "medium"}
    assert traffic.ask(api, SERVED)
    assert monitored(ops) == ["gate", "large", "medium"]
    ops.play("remove")
    assert monitored(ops) == []
    assert not any(ops.host(name).file("/etc/cpuserve").exists for name in ("gate", *HOSTS))

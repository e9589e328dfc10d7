"""A replica's health is what its clients get."""

import time

import openai
import pytest

from lab.benches import API_KEY, SERVED
from support import traffic
from support.local import wait_until
from support.operator import UNIT

HOSTS, GATES = ("host-12", "host-13", "spare"), ("gate-12", "gate-13")
KEYS = {"app": API_KEY, "careless": "careless-key-91c0"}


def sicken(ops, name):
    port = ops.instances(name)[0]["port"]
    ops.host(name).check_output("curl -s 127.0.0.1:%s/v1/completions -d %s", str(port), '{"fault": "sicken"}')


@pytest.mark.parametrize("name", HOSTS)
def test_a_sick_replica_is_restarted(ops, load, settle, name):
    before = ops.starts(name)
    with load(may_fail=True) as ends:
        time.sleep(1)
        started = time.monotonic()
        sicken(ops, name)
        time.sleep(20)
    early = [end.error is not None for end in ends if started < end.ended <= started + 15]
    print(f" ({sum(early)} of {len(early)} in 15 s)", end="")
    assert 0 < sum(early) <= 0.05 * len(early)
    assert {end.error for end in ends if end.ended > started + 15} == {None}
    settle()
    assert ops.starts(name) != before


@pytest.mark.parametrize("name", HOSTS[:2])
def test_one_that_stays_sick_stays_out_backs_off_and_returns_by_itself(ops, load, settle, name):
    host, port = ops.host(name), ops.instances(name)[0]["port"]
    ops.play("restart", "--limit", name)
    flag = f"{host.check_output('systemctl show --value --property=WorkingDirectory %s', UNIT)}/sick-{port}"
    host.check_output("touch %s", flag)
    with load(may_fail=True) as ends:
        sicken(ops, name)
        started = time.monotonic()
        wait_until(lambda: host.run("pgrep -fx 'sleep 16'").rc == 0, 90)
        run = ops.fail(f"{name}: default-0 is down", "status", "--limit", name)
        assert "failed real requests" in run.output
        host.check_output("rm %s", flag)
        settle()
    assert {end.error for end in ends if end.ended > started + 5} == {None}


def test_requests_that_fail_everywhere_restart_nothing(ops, load):
    before = ops.starts(*HOSTS)
    with load():
        for number in range(12):
            api = traffic.client(ops.url(GATES[number % 2]), API_KEY, ops.ca)
            with pytest.raises(openai.InternalServerError):
                traffic.ask(api, SERVED, traffic.say(str(number)), extra_body={"fault": "its own"})
    assert ops.starts(*HOSTS) == before


def test_a_host_that_missed_a_key_and_a_model(ops, load, settle):
    with ops.bench.container("spare").unplugged():
        assert ops.attempt("deploy", vllm_api_keys=KEYS, ansible_timeout=3).status == 4
    settle()
    with load(key=KEYS["careless"]):
        ops.fail("spare lacks the key careless", "status", vllm_api_keys=KEYS)
    change = {"vllm_api_keys": KEYS, "vllm_model": "lab/other"}
    with ops.bench.container("spare").unplugged():
        assert ops.attempt("deploy", **change, ansible_timeout=3).status == 4
    wait_until(lambda: ops.host("spare").run("curl -fsk https://127.0.0.1:8000/health").rc == 0)
    with load():
        ops.fail("spare lacks the model", "status", **change)
        for gate in GATES:
            api = traffic.client(ops.url(gate), API_KEY, ops.ca)
            assert {traffic.ask(api, SERVED, tokens=1).split()[1] for _ in range(12)} == {"lab--other"}
        ops.play("deploy", **change)
    ops.play("status", **change)


@pytest.mark.parametrize(("gate", "send"), [("gate-12", traffic.ask), ("gate-13", traffic.stream)])
def test_a_request_that_crashes_engines_every_ten_seconds(ops, load, settle, gate, send):
    """The requests that share a replica with it when that dies are lost, and no others."""
    api = traffic.client(ops.url(gate), KEYS["careless"], ops.ca).with_options(max_retries=2)
    before, crashes = ops.starts(*HOSTS), []
    with load(may_fail=True) as ends:
        for _ in range(8):
            started = time.monotonic()
            with pytest.raises(openai.APIError) as caught:
                send(api, SERVED, traffic.say(gate), extra_body={"fault": "crash"})
            crashes += [started] * (caught.value.code != "breaks_engine")
            time.sleep(10)
    after = ops.starts(*HOSTS)
    assert len(crashes) == 2 >= sum(len(set(before[name]) - set(after[name])) for name in HOSTS)
    assert [end for end in ends if end.error and not any(-1 < end.started - at < 1.5 for at in crashes)] == []
    settle()
    assert "that had crashed a replica" in ops.attempt("status", "--limit", f"{gate},spare").output

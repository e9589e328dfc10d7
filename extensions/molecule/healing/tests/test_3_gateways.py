"""No single gateway takes the service down."""

import itertools
import time

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab.benches import API_KEY, SERVED
from support import traffic
from support.local import wait_until

GATES = ("gate-12", "gate-13")
LIMITED = {f"limited-{name}": {"key": f"{name}-key", "requests_per_minute": 3} for name in GATES}
KEYS = {"vllm_api_keys": {"app": API_KEY, **LIMITED}}
NUMBERS = itertools.count()


@pytest.fixture
def url(ops):
    return f"https://{ops.bench.floating_address}:8000"


def replicas(api, chats):
    """Takes the next turn of each, and says where it went."""
    for chat in chats:
        chat += [{"role": "assistant", "content": traffic.ask(api, SERVED, chat, 1)}, *traffic.say("And then?")]
    return [chat[-2]["content"].split()[0] for chat in chats]


def test_planned_changes_fail_no_request_and_do_not_move_the_address(ops, load, url):
    (holder,) = ops.holders()
    with load(url):
        ops.play("deploy", "--limit", ",".join(GATES), vllm_gateway_peer_port=10444, vllm_gateway_memory="400MiB")
        for name in GATES:
            ops.host(name).check_output("systemctl restart cpuserve-fleet-gateway")
        standby = next(name for name in GATES if name != holder)
        ops.play(
            "deploy",
            "--limit",
            ",".join(GATES),
            vllm_gateway_state=f"{{{{ 'absent' if inventory_hostname == '{standby}' else 'present' }}}}",
        )
        assert not ops.host(standby).run("pgrep 'keepalived|haproxy'").stdout
        ops.play("deploy", **KEYS)
    assert ops.holders() == [holder]
    assert set(ops.play("deploy", **KEYS).changed.values()) == {0}
    assert "shares no conversations" not in ops.play("status", **KEYS).output


def test_the_holder_is_removed_under_load_and_comes_back_only_if_vrrp_passes(ops, load, url):
    (holder,) = ops.holders()
    with load(url):
        ops.play("deploy", "--limit", holder, vllm_gateway_state="absent")
    assert ops.holders() == [name for name in GATES if name != holder]
    other = ops.host(ops.holders()[0])
    # It keeps the address, and its adverts stop.
    other.check_output("systemctl kill --signal=STOP cpuserve-floating-address")
    ops.fail("let VRRP .* pass between them", "deploy", **KEYS)
    other.check_output("systemctl kill --signal=CONT cpuserve-floating-address")
    assert holder not in ops.holders()
    wait_until(lambda: Endpoint(url, validate_certs=False).request("/health", timeout=1)[0] == 200, 60)
    with load(url):
        ops.play("deploy", **KEYS)


@pytest.mark.parametrize("_turn", GATES)
def test_the_active_gateway_loses_power(ops, load, url, _turn):
    (active,) = wait_until(ops.holders)
    wait_until(lambda: "(remote,active)" in ops.ask_haproxy(active, "show peers", "fleet-gateway"))
    api, limited = (traffic.client(url, key, ops.ca).with_options(timeout=1) for key in (API_KEY, f"{active}-key"))
    chats = traffic.conversations(next(NUMBERS), 12, 10)
    homes = replicas(api, chats)
    assert all(traffic.ask(limited, SERVED, tokens=1) for _ in range(3))

    def is_answered():
        try:
            return traffic.ask(traffic.client(url, API_KEY, ops.ca).with_options(timeout=0.5), SERVED, tokens=1)
        except openai.APIError:
            return False

    with load(url, may_fail=True, timeout=2) as ends:
        time.sleep(1)
        started = time.monotonic()
        with ops.bench.container(active).unplugged():
            wait_until(is_answered)
            gap = time.monotonic() - started
            print(f" {active}: answered again after {gap:.1f} s", end="")
            api, limited = (traffic.client(url, key, ops.ca) for key in (API_KEY, f"{active}-key"))
            assert (replicas(api, chats), len(set(homes))) == (homes, 4)
            with pytest.raises(openai.RateLimitError):
                traffic.ask(limited, SERVED)
            assert "status=429 to=clients/" in ops.host(ops.holders()[0]).check_output("journalctl -n 200")
        time.sleep(8)
    assert gap < 5
    assert {end.error for end in ends if end.started > started + 5} == {None}
    assert ops.holders() == [name for name in GATES if name != active]


@pytest.mark.parametrize("name", GATES)
def test_a_gateway_that_is_killed(ops, load, name):
    with load(name, may_fail=True) as ends:
        ops.host(name).check_output("systemctl kill --signal=KILL cpuserve-fleet-gateway")
        killed = time.monotonic()
        time.sleep(4)
    assert {end.error for end in ends if end.started > killed + 1.5} == {None}


@pytest.mark.parametrize("_turn", GATES)
def test_a_gateway_that_is_frozen_gives_the_address_up(ops, load, url, _turn):
    (active,) = wait_until(ops.holders)
    ops.host(active).check_output("systemctl kill --signal=STOP cpuserve-fleet-gateway")
    try:
        wait_until(lambda: ops.holders() == [name for name in GATES if name != active], 15)
        with load(url):
            time.sleep(1)
    finally:
        ops.host(active).check_output("systemctl kill --signal=CONT cpuserve-fleet-gateway")
    time.sleep(4)


@pytest.mark.parametrize(("dead", "alive"), [GATES, GATES[::-1]])
def test_a_revocation_is_made_while_a_gateway_and_a_host_are_unreachable(ops, load, dead, alive):
    own = {"vllm_api_keys": {"app": API_KEY, "leaver": f"leaver-{time.time()}"}}
    ops.play("deploy", **own)
    with ops.bench.container(dead).unplugged(), ops.bench.container("spare").unplugged():
        wait_until(lambda: ops.rotation(alive, "fleet-gateway")["spare"] == "DOWN", 60)
        with load(alive):
            for playbook, limit in (("restart", "host-13"), ("deploy", f"host-12,host-13,{dead},{alive}")):
                ops.fail(
                    f"fleet gateway {dead} .* keeps its earlier keys", playbook, "--limit", limit, ansible_timeout=2
                )
        for name in (alive, "host-12", "host-13"):
            with pytest.raises(openai.AuthenticationError):
                traffic.ask(traffic.client(ops.url(name), own["vllm_api_keys"]["leaver"], ops.ca), SERVED)
    ops.play("deploy")

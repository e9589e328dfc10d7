"""A gateway outlasts dead peers, slow clients, hostile bodies, its own restart, and a change that breaks it."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.benches import API_KEY, SERVED, SIDE
from support import traffic
from support.local import wait_until
from support.uploads import opening, slow_uploads

MIB = 1 << 20
OTHER_KEY = "uploader-key-5be0"
KEYS = {"vllm_api_keys": {"app": API_KEY, "uploader": OTHER_KEY}}
UNITS = "cpuserve-fleet-gateway cpuserve-fleet-gateway-reader"


def processes(ops):
    """Equal readings mean that nothing on the fleet gateway crashed, or was killed."""
    return ops.host("door").check_output("pgrep haproxy").split()


def settled_processes(ops):
    """A master and a worker each for the gateway and its reader."""
    return wait_until(lambda: len(now := processes(ops)) == 4 and now, 120)


def resident_mib(ops):
    peaks = ops.host("door").check_output("for pid in $(pgrep haproxy); do grep VmHWM /proc/$pid/status; done")
    return sum(map(int, re.findall(r"\d+", peaks))) >> 10


def test_a_host_loses_power_with_requests_in_flight(ops, api):
    def until_it_ends(_number):
        try:
            return traffic.stream(api, SERVED, tokens=300)[0].partition(":")[0], time.monotonic()
        except Exception:
            return None, time.monotonic()

    with ThreadPoolExecutor(6) as pool:
        running = pool.map(until_it_ends, range(6))
        time.sleep(2)
        lost = int(ops.host("three").check_output("ss -Htn state established '( sport = :8000 )' | wc -l"))
        with ops.bench.container("three").powered_off():
            started = time.monotonic()
            with traffic.unbroken_load(api, (SERVED, SIDE), clients=1):
                ends = list(running)
    failed = [end - started for host, end in ends if host is None]
    print(f" Its {len(failed)} requests failed within {max(failed):.0f} seconds.", end="")
    assert 0 < len(failed) <= lost
    assert (max(failed) < 30, {host for host, _end in ends}) == (True, {None, "one", "two"})
    wait_until(lambda: set(ops.rotation("door", "fleet-gateway").values()) == {"UP"}, 60)


def test_an_answer_that_is_silent_for_longer_than_any_wait_for_a_client(api):
    assert traffic.ask(api, SERVED, extra_body={"busy_seconds": 65})


@pytest.mark.usefixtures("load")
class TestUnderLoad:
    @pytest.mark.parametrize(
        "first_bytes",
        [
            pytest.param(opening(None, None, 20_000), id="headers without a key"),
            pytest.param(opening(None, MIB - 999, MIB // 2), id="bodies without a key"),
            pytest.param(opening(OTHER_KEY, 25_000, 24_000), id="small bodies"),
            pytest.param(opening(OTHER_KEY, MIB - 999, MIB // 2), id="large bodies"),
        ],
    )
    def test_two_thousand_slow_uploads_at_a_gateway_with_512_mib(self, ops, api, first_bytes):
        if "uploader" not in ops.host("door").file("/etc/cpuserve/fleet-gateway/keys.map").content_string:
            ops.play("deploy", **KEYS)
        before = settled_processes(ops)
        with slow_uploads(ops.bench.container("door").address, 8000, 2000, first_bytes):
            time.sleep(5)
            assert traffic.ask(api, SERVED, extra_body={"padding": "x" * (MIB // 2)})
        print(f" Peak: {resident_mib(ops)} MiB.", end="")
        assert processes(ops) == before

    def test_the_largest_body_limit_that_is_allowed_is_survived(self, ops, api):
        roomy = {"vllm_gateway_memory": "{{ '384MiB' if inventory_hostname == 'door' else '1GiB' }}"}
        run = ops.fail("Set vllm_max_request_size to", "deploy", vllm_max_request_size="64MiB", **roomy)
        limit = int(re.search(r"vllm_max_request_size to (\d+)MiB", run.output)[1])
        assert limit >= 32
        ops.play("deploy", vllm_max_request_size=f"{limit}MiB", **roomy)
        before, size = settled_processes(ops), limit * MIB - 2000
        deep = json.loads("[" * 500 + "]" * 500)
        bodies = [{"x": "\n" * 150_000}, {"x": "\n" * (size // 2)}, {"x": deep, "y": "y" * size}]

        def send(extra):
            body = {**extra, "messages": traffic.say("Hi"), "model": SERVED, "max_tokens": 1}
            return api.post("/chat/completions", body=body, cast_to=object)["choices"]

        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(send, bodies))
        print(f" Limit: {limit} MiB. Peak: {resident_mib(ops)} MiB.", end="")
        assert processes(ops) == before
        ops.play("deploy")

    @pytest.mark.parametrize(("name", "units"), [("door", UNITS), ("one", UNITS.replace("fleet-", ""))])
    def test_a_restart_of_a_gateways_units(self, ops, api, name, units):
        large = {"padding": "x" * 100_000}
        for unit in units.split():
            before = ops.host(name).check_output("systemctl show --property=InvocationID %s", unit)
            with ThreadPoolExecutor(3) as pool:
                long = [pool.submit(traffic.stream, api, SERVED, tokens=250) for _ in range(2)]
                time.sleep(1)
                restart = pool.submit(ops.host(name).check_output, "systemctl restart %s", unit)
                while not restart.done():
                    assert traffic.ask(api, SIDE, extra_body=large)
            assert all(stream.result() for stream in long)
            assert ops.host(name).check_output("systemctl show --property=InvocationID %s", unit) != before


def test_a_change_that_fails_its_proof_is_undone(ops, api):
    before = ops.host("door").file("/etc/cpuserve/fleet-gateway/haproxy.cfg").content
    closed = {"frontend": ["http-request deny if METH_POST"]}
    ops.fail("The gateway is back as it was", "deploy", "--limit", "door", vllm_gateway_extra_config=closed)
    assert ops.host("door").file("/etc/cpuserve/fleet-gateway/haproxy.cfg").content == before
    assert traffic.ask(api, SERVED)

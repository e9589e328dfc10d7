"""While its last replica restarts, a gateway holds requests. With real HAProxy at both levels."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from support import local, traffic, two_levels

SERVER = "set server service-default/default-0 state"


@contextmanager
def restarting(fleet, lease_seconds=600):
    (host,) = fleet.hosts
    (host.folder / "run/hold-default").write_text(f"{int(time.time()) + lease_seconds} true")
    host.ask(f"{SERVER} maint")
    with ThreadPoolExecutor(20) as pool:
        try:
            yield host, pool
        finally:
            host.ask(f"{SERVER} ready")
            local.wait_until(lambda: host.servers_up() == fleet.front.servers_up() == 1)
            (host.folder / "run/hold-default").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def fleet():
    with two_levels.fleet(1) as running:
        yield running


def test_requests_through_either_level_wait_for_the_replica(fleet):
    with restarting(fleet) as (host, pool):
        asked = [
            pool.submit(traffic.ask, level.api(), "m", traffic.say("x" * size))
            for level in (host, fleet.front)
            for size in (1, 100_000)
        ]
        local.wait_until(lambda: host.total("scur") == len(asked))
        # The fleet gateway would have seen two failed checks by now.
        time.sleep(3)
        assert (fleet.front.servers_up(), [future.done() for future in asked]) == (1, [False] * 4)
    assert all(future.result() for future in asked)


def test_no_more_wait_than_could_be_served_and_queued(fleet):
    with restarting(fleet) as (host, pool):
        asked = [pool.submit(traffic.ask, host.api(), "m") for _ in range(12)]
        local.wait_until(lambda: host.total("scur") == 12)
        with pytest.raises(openai.RateLimitError, match="12 requests are waiting for a restart"):
            traffic.ask(host.api(), "m")
    assert all(future.result() for future in asked)


def test_a_client_that_gives_up_frees_its_place(fleet):
    with restarting(fleet) as (host, _pool):
        with pytest.raises(openai.APITimeoutError):
            traffic.ask(host.api().with_options(timeout=0.5), "m")
        local.wait_until(lambda: host.total("scur") == 0)


def test_a_lease_that_has_lapsed_holds_nothing_and_hides_nothing(fleet):
    with restarting(fleet, lease_seconds=-1) as (host, _pool):
        assert Endpoint(host.url).request("/health")[0] == 503
        with pytest.raises(openai.InternalServerError, match="No replica of this model"):
            traffic.ask(host.api(), "m")


def waits(host):
    return re.findall(r"status=503 .* total_ms=(\d+)", (host.folder / "log").read_text())


def test_a_request_waits_out_the_queue_timeout_only_once():
    with two_levels.fleet(1, queue_timeout=3) as hasty, restarting(hasty) as (host, _pool):
        with pytest.raises(openai.InternalServerError, match="within the limit of 3 seconds"):
            traffic.ask(hasty.front.api(), "m")
        # The fleet gateway has tried it four times.
        local.wait_until(lambda: len(waits(host)) == 4)
        assert sum(int(ms) > 1000 for ms in waits(host)) == 1

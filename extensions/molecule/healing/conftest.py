"""Every fault meets the HAProxy of Debian 12 and of Debian 13: in a fleet gateway each, and in hosts of each."""

from contextlib import ExitStack, contextmanager

import pytest

from lab.benches import API_KEY, SERVED
from support import traffic
from support.local import wait_until

GATES, HOSTS = ("gate-12", "gate-13"), ("host-12", "host-13", "spare")


@pytest.fixture(autouse=True)
def _a_whole_fleet(ops, settle):
    settle()
    yield
    ops.inventory = ops.bench.inventory


@pytest.fixture
def settle(ops):
    def is_whole():
        hosts = {status for name in HOSTS for status in ops.rotation(name).values()} - {"no check"}
        return hosts | {status for name in GATES for status in ops.rotation(name, "fleet-gateway").values()} == {"UP"}

    return lambda seconds=90: wait_until(is_whole, seconds)


@pytest.fixture
def load(ops):
    """Streams through each of those machines' gateways, and yields how every request ends."""

    @contextmanager
    def streaming(*names, key=API_KEY, clients=2, may_fail=False, timeout=60):
        ends = []
        with ExitStack() as stack:
            for name in names or GATES:
                api = traffic.client(name if "://" in name else ops.url(name), key, ops.ca).with_options(
                    timeout=timeout
                )
                stack.enter_context(
                    traffic.steady_load(api, SERVED, clients, distinct=True, ends=ends, **traffic.HALF_A_SECOND)
                )
            yield ends
        errors = [end.error for end in ends if end.error]
        print(f" {len(errors)} of {len(ends)} failed ", end="")
        assert may_fail or errors == []

    return streaming

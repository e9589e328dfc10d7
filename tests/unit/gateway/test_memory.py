"""A gateway's memory plan, and real HAProxy held to it."""

import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.listener import url_of
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.memory import plan_memory
from support import local
from support.certificates import pair
from support.deployment import survey
from support.gateways import KEY, gateway, member
from support.planning import Refusal
from support.servers import host, serving
from support.uploads import opening, slow_uploads

MIB = 1 << 20
KEYS = {"api_keys": {"app": KEY, "uploader": "key-2"}}


@given(st.integers(1, 1 << 14), st.none() | st.integers(1, 64), st.integers(128, 1 << 22), st.integers(0, 200_000))
def test_a_plan_fits_its_budget_or_is_refused_with_a_limit_that_does(budget_mib, limit_mib, longest, demand):
    budget = budget_mib * MIB
    try:
        plan = plan_memory(budget, limit_mib and limit_mib * MIB, longest, demand, 1000)
    except Refusal as refusal:
        if not (advice := re.search(r"size to (\d+)MiB", refusal.text)):
            return
        plan = plan_memory(budget, int(advice[1]) * MIB, longest, demand, 1000)
    assert plan.total <= budget
    assert (plan.places >= 2, plan.connections >= 512, plan.size_limit <= 64 * MIB) == (True, True, True)


@contextmanager
def front(**settings):
    """With TLS, on a machine with 512 MiB. Its peaks of memory are checked when the block ends."""
    with serving(host()) as server, tempfile.TemporaryDirectory() as folder:
        behind = {"h": member(address="127.0.0.1", port=server.server_port, **KEYS)}
        settings |= {"bind_address": "127.0.0.1", "port": local.free_port(), **KEYS, **pair(trustme.CA(), "gate")}
        built = gateway(behind, survey(memory_bytes=512 * MIB), **settings)
        with local.haproxy(built, Path(folder)) as process:
            yield built
            assert local.peak_memory(process.pid) <= built.memory.gateway_bytes
            assert local.peak_memory(process.reader.pid) <= built.memory.reader_bytes


def post(built, **body):
    endpoint = Endpoint(url_of(built.listener), KEY, validate_certs=False)
    return endpoint.request("/v1/chat/completions", {**body, "model": "m"}, timeout=120)[0]


@pytest.mark.parametrize(
    "first_bytes",
    [opening(None, None, 20_000), opening("key-2", 25_000, 24_000), opening("key-2", MIB - 999, MIB // 8)],
    ids=["without a key", "small", "large"],
)
def test_slow_uploads_stay_within_the_plan_and_another_key_is_served(first_bytes):
    with front() as built, slow_uploads("127.0.0.1", built.listener["port"], 2000, first_bytes):
        assert (post(built), post(built, padding="x" * (MIB // 2))) == (200, 200)


def test_a_body_of_escapes_at_a_large_limit():
    with front(max_request_size="32MiB") as built:
        assert (post(built, x="\n" * 150_000), post(built, x="x" * (32 * MIB - 99))) == (200, 200)

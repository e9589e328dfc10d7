"""Real HAProxy starts with the largest settings that a plan lets through. It takes at most 64 words on a line."""

import json
import tempfile
from pathlib import Path

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.listener import url_of
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from support import gateways, local
from support.planning import SMALL, Refusal, host, plan


def teams(count, names):
    limits = {"requests_per_minute": 60, "requests_at_once": 2, "priority": "batch", "models": names[:100]}
    return {f"team-{number}": {"key": f"key-{number}", **limits} for number in range(count)}


def names(count):
    return [f"organisation/model-with-a-long-name-{number}" for number in range(count)]


def spread(served):
    return {f"service-{number}": {"replicas": 4, "served_names": served[number::30]} for number in range(30)}


def both_gateways(services, keys):
    planned = plan(host(1024, 256), SMALL, services=services, kv_cache_space=4, concurrency=8)
    variables = {"bind_address": "127.0.0.1", "api_keys": keys, "port": local.free_port()}
    listener = GatewaySettings(**variables, metrics_port=local.free_port()).listener()
    own = {"plan": planned, "states": {}, "listener": listener, "address": "here", "keeps_gateway": False}
    yield host_gateway(own, variables)
    variables |= {"port": local.free_port(), "metrics_port": local.free_port()}
    yield gateways.gateway({"gate": member_of("gate", "127.0.0.1", listener, planned)}, **variables)


@pytest.mark.parametrize(
    ("services", "count"),
    [
        (spread(names(200)), 500),
        (spread(names(500)), 1000),
        ({"default": {"replicas": 64, "concurrency": 64, "served_names": names(200)}}, 5),
    ],
    ids=["a large company", "at the limits", "many names and replicas"],
)
def test_both_gateways_start_within_their_memory(services, count):
    for gateway in both_gateways(services, teams(count, names(200))):
        with tempfile.TemporaryDirectory() as folder, local.haproxy(gateway, Path(folder), (200, 503)) as process:
            status, text = Endpoint(url_of(gateway.listener), "key-4").request("/v1/models")
            assert (status, len(json.loads(text)["data"])) == (200, 100)
            memory = gateway.memory
            assert local.peak_memory(process.pid) <= memory.gateway_bytes - memory.connections * memory.buffer


def test_one_more_is_refused():
    with pytest.raises(Refusal, match="501 served names, and the limit is 500"):
        next(both_gateways(spread(names(501)), {}))
    with pytest.raises(Refusal, match="1001 labels, and the limit is 1000"):
        gateways.gateway({"h": gateways.member()}, api_keys=teams(1001, ["m"]))

"""Real HAProxy accepts the files of a large service. It takes at most 64 words on a line."""

import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from support import gateways, local
from support.planning import SMALL, host, plan

NAMES = [f"name-{number}" for number in range(200)]
LIMITS = {"requests_per_minute": 60, "requests_at_once": 2, "priority": "batch", "models": NAMES[:100]}
TEAMS = {f"team-{number}": {"key": f"key-{number}", **LIMITS} for number in range(500)}


@pytest.mark.parametrize(
    "services",
    [
        {f"service-{number}": {"replicas": 4, "served_names": NAMES[number::30]} for number in range(30)},
        {"default": {"replicas": 64, "served_names": NAMES}},
    ],
    ids=["many services", "many names and replicas"],
)
def test_both_gateways_are_valid(tmp_path, services):
    planned = plan(host(1024, 256), SMALL, services=services, kv_cache_space=4, teams=len(TEAMS))
    variables = gateways.OPEN | {"api_keys": TEAMS, "metrics_port": 9400}
    listener = GatewaySettings(**variables).listener()
    own = {"plan": planned, "states": {}, "listener": listener, "address": "here", "keeps_gateway": False}
    fleet = gateways.gateway({"h": member_of("h", "192.0.2.1", listener, planned)}, **variables)
    for gateway in (host_gateway(own, variables), fleet):
        local.write_gateway(gateway, tmp_path)
        done = subprocess.run(["haproxy", "-c", "-f", tmp_path / "haproxy.cfg"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:2000]

"""Fleet gateways over made-up hosts."""

import tempfile

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.tls import Certifier
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from support.deployment import survey
from support.planning import SMALL, plan

KEY = "key-1"
RUNS = tempfile.TemporaryDirectory()
OPEN = {"bind_address": "0.0.0.0", "api_keys": {"app": KEY}, "allow_plain_http": True}


def certifier(host="gate", address=None):
    return Certifier(RunCache(tempfile.mkdtemp(dir=RUNS.name)), host, address or host)


def member(machine=None, names=("m",), address="192.0.2.1", **settings):
    planned = plan(machine, SMALL, served_names=list(names))
    return member_of("h", address, GatewaySettings(**OPEN | settings).listener(), planned)


def outcomes(members):
    return {name: {"member": member, "gives_up": [], "places": []} for name, member in members.items()}


def gateway(members, found=None, **settings):
    run = FleetRun("vllm", set(members), outcomes(members), OPEN | settings)
    return fleet_gateway(certifier(), found or survey(), run)


def gateway_over(state, **settings):
    """After a run that has reached none of its hosts."""
    found = survey(gateways={"gateway": None, "fleet-gateway": state})
    run = FleetRun("vllm", set(state["members"]), {}, OPEN | {"allow_downtime": True} | settings)
    return fleet_gateway(certifier(), found, run)

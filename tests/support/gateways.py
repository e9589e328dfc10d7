"""Fleet gateways over made-up hosts."""

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from support.deployment import survey
from support.planning import SMALL, plan

KEY = "key-1"
OPEN = {"bind_address": "0.0.0.0", "api_keys": {"app": KEY}}


def member(machine=None, names=("m",), address="192.0.2.1", **settings):
    planned = plan(machine, SMALL, served_names=list(names))
    return member_of("h", address, GatewaySettings(**OPEN | settings).listener(), planned)


def outcomes(members):
    return {name: {"member": member, "gives_up": [], "places": []} for name, member in members.items()}


def gateway(members, found=None, **settings):
    run = FleetRun("vllm", set(members), outcomes(members), OPEN | settings)
    return fleet_gateway("gate", "gate", found or survey(), run)

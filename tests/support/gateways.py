"""Fleet gateways over made-up hosts."""

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import fleet_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import Membership, member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.settings import GatewaySettings
from support.deployment import survey
from support.planning import SMALL, plan

KEY = "key-1"
OPEN = {"bind_address": "0.0.0.0", "api_keys": {"app": KEY}}


def member(machine=None, names=("m",), address="192.0.2.1", **settings):
    planned = plan(machine, SMALL, served_names=list(names)).model_dump(mode="json")
    return member_of("h", address, GatewaySettings(**OPEN | settings).listener(), planned, ["default"])


def gateway(members, **settings):
    return fleet_gateway(
        "gate", "gate", survey(), OPEN | {"ca": None} | settings, Membership("vllm", members, members, False)
    )

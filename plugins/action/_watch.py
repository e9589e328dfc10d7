"""Works out whom to ask what is healthy, for a removal or a measurement, which has no schedule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._fleet.schedule import unscheduled_watch
    from ..plugin_utils._settings.served_names import DECIDING_VARIABLES, names_in_inventory


class Arguments(TypedDict):
    # Host -> the served names that it will be without.
    leaving: dict[str, list[str]]
    returns: bool
    gateways: list[str]
    # The pattern of the hosts that serve models.
    fleet: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        leaving = args["leaving"]
        others = {
            host: names_in_inventory(self.variables_of(host, DECIDING_VARIABLES))
            for host in self.hosts_matching(args["fleet"])
            if host not in leaving
        }
        for host, names in leaving.items() if args["returns"] else ():
            if alone := [name for name in names if not any(name in theirs for theirs in others.values())]:
                self.warn([f"No other host serves {', '.join(alone)}, so its clients get errors meanwhile."], host)
        return {"watch": unscheduled_watch(leaving, args["returns"], args["gateways"], others)}

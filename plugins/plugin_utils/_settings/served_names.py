"""The names that clients ask for, as far as a host's variables tell them without a plan."""

from __future__ import annotations

from pathlib import PurePosixPath

from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.record import State
from ...module_utils._model.sources import is_folder
from ...module_utils._system.haproxy import SHARE_MARK
from .._base.refusal import Refusal
from .._base.validation import validated
from .service import ServiceSettings
from .variables import read_variables

DECIDING_VARIABLES = ("model", "served_names", "adapters", "services", "state", "traffic_share")


def names_in_inventory(raw: RawJson) -> dict[str, State]:
    """Variables that a deploy would refuse say nothing."""
    names: dict[str, State] = {}
    try:
        variables = read_variables(raw)
        for service, choice in variables.choices.items():
            own = variables.overrides(service)
            given = own.get("served_names", None if own.get("model") else raw.get("served_names"))
            if choice.model and "absent" not in (choice.state, variables.state):
                default = PurePosixPath(choice.model).name if is_folder(choice.model) else choice.model
                share = own.get("traffic_share", raw.get("traffic_share"))
                settings = validated(ServiceSettings, {"served_names": given, "traffic_share": share})
                mark = SHARE_MARK * (settings.traffic_share is not None)
                names |= {
                    name + mark: choice.state for name in (*(settings.served_names or [default]), *choice.adapters)
                }
    except Refusal:
        return {}
    return names

"""Stores a planned configuration on its host, adding the secrets that a registered result must not hold."""

from __future__ import annotations

from typing import TypedDict

from ..module_utils._contracts.deployment import Configuration
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.configuration import secret_files
    from ..plugin_utils._settings.variables import read_variables


class Arguments(TypedDict):
    configuration: Configuration
    variables: RawJson


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> RawJson:
        wanted, variables = args["configuration"], read_variables(args["variables"])
        options = {
            "id": wanted["id"],
            "record": wanted["record"],
            "files": wanted["files"] | secret_files(wanted, variables),
            "verify_units": bool(variables.neighbours.unit_overrides),
        }
        result = self.call("_configuration", options)
        return result | {"msg": f"{self.host}: {result['msg']}"} if result.get("failed") else result

"""Stores a planned configuration on its host, adding the secrets that a registered result must not hold."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.configuration import secret_files
    from ..plugin_utils._settings.variables import read_variables


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        wanted = args["configuration"]
        secrets = secret_files(wanted["record"]["plan"], wanted["services"], read_variables(args["variables"]))
        return self.call(
            "_configuration", {"id": wanted["id"], "record": wanted["record"], "files": wanted["files"] | secrets}
        )

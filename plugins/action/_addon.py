"""Installs an add-on on a host, first sending it the wheels if they come from a bundle."""

from __future__ import annotations

from typing import TypedDict

from ..module_utils._base import paths
from ..module_utils._contracts.install import Addon
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import HAS_PYDANTIC
from ..plugin_utils._base.upload import UploadingAction

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.installation.addons import addon_origin
    from ..plugin_utils._settings.variables import read_variables


class Arguments(TypedDict):
    addon: Addon
    variables: RawJson


class ActionModule(UploadingAction[Arguments]):
    def act(self, args: Arguments) -> RawJson:
        variables, addon = read_variables(args["variables"]), args["addon"]
        if addon["bundled_in"]:
            sent = self.upload(addon["bundled_in"], addon["wheels"], paths.bundle_wheels(addon["id"]))
            if sent.get("failed"):
                return sent
        origin = addon_origin(addon["recipe"], variables)
        return self.run_job(
            "_addon", {"addon": addon, "origin": origin, "download_env": variables.install.download_env}
        )

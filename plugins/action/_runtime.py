"""Installs vLLM on a host, first sending it the wheels if they come from a bundle."""

from __future__ import annotations

from typing import TypedDict

from ..module_utils._base import paths
from ..module_utils._contracts.install import Runtime
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import HAS_PYDANTIC
from ..plugin_utils._base.upload import UploadingAction

if HAS_PYDANTIC:
    from ..plugin_utils._engines.vllm.runtime import runtime_origin
    from ..plugin_utils._settings.variables import read_variables


class Arguments(TypedDict):
    runtime: Runtime
    variables: RawJson


class ActionModule(UploadingAction[Arguments]):
    def act(self, args: Arguments) -> RawJson:
        install, runtime = read_variables(args["variables"]).install, args["runtime"]
        if runtime["bundled_in"]:
            sent = self.upload(runtime["bundled_in"], runtime["wheels"], paths.bundle_wheels(runtime["id"]))
            if sent.get("failed"):
                return sent
        options = {"runtime": runtime, "origin": runtime_origin(install), "download_env": install.download_env}
        return self.run_job("_runtime", options)

"""Brings a model to a host: from the bundle, or else from the Hub."""

from __future__ import annotations

from typing import Any

from ..module_utils._base import paths
from ..plugin_utils._base.upload import UploadingAction


class ActionModule(UploadingAction):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        model = args["model"]
        if model.get("bundled_in"):
            return self.upload(model["bundled_in"], model["files"], paths.model_folder(model))
        return self.run_job("_model_files", args)

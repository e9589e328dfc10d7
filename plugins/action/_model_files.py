"""Brings a model to a host: from the bundle, or else from the Hub."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from ..module_utils._contracts.deployment import Download
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.upload import UploadingAction


class Arguments(TypedDict):
    download: Download
    token: str | None
    download_env: dict[str, str]


class ActionModule(UploadingAction[Arguments]):
    def act(self, args: Arguments) -> RawJson:
        download = args["download"]
        if download["bundled_in"]:
            return self.upload(download["bundled_in"], download["files"], Path(download["folder"]))
        return self.run_job("_model_files", args)

"""Sends a bundle's files to a host, where each is checked before it gets its name."""

from __future__ import annotations

import time
from pathlib import Path

from ...module_utils._contracts.model import File
from ...module_utils._contracts.raw import RawJson
from .action import Action, Arguments

# Files wait in the login's temporary folder until they are checked, so they go a few at a time.
BATCH_BYTES = 256 << 20
QUIET_SECONDS = 15


class UploadingAction(Action[Arguments]):
    def upload(self, source: str, files: list[File], folder: Path) -> RawJson:
        options = {"folder": str(folder), "files": files}
        result = self.call("_receive", options)
        if result.get("failed") or self._task.check_mode or not result["missing"]:
            return result
        missing = [file for file in files if file["path"] in result["missing"]]
        arrived: dict[str, str] = {}
        waiting, spoke = 0, time.monotonic()
        for number, file in enumerate(missing, 1):
            if time.monotonic() > spoke + QUIET_SECONDS:
                self.report(f"sending file {number} of {len(missing)} from the bundle")
                spoke = time.monotonic()
            temporary = self._connection._shell.tmpdir or self._make_tmp_path()
            arrived[file["path"]] = self._connection._shell.join_path(temporary, f"bundled-{number}")
            self._transfer_file(str(Path(source, file["path"])), arrived[file["path"]])
            waiting += file["size"]
            if waiting > BATCH_BYTES or file is missing[-1]:
                result = self.call("_receive", options | {"arrived": arrived})
                if result.get("failed"):
                    break
                arrived, waiting = {}, 0
        return result

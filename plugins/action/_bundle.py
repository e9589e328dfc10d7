"""Adds what one host's variables ask for to a bundle on the controller."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

# uv's lock files are TOML, which Python reads from 3.11.
READS_TOML = sys.version_info >= (3, 11)
if HAS_PYDANTIC and READS_TOML:
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._bundle.builder import BundleBuilder
    from ..plugin_utils._settings.variables import read_variables

QUIET_SECONDS = 10


class Arguments(TypedDict):
    variables: RawJson
    platforms: list[str]


class ActionModule(Action[Arguments]):
    _requires_connection = False
    _spoke = 0.0

    def act(self, args: Arguments) -> Mapping[str, object]:
        if not READS_TOML:
            raise OperatorError("Making a bundle needs Python 3.11 or later on the controller. Deploying one does not.")
        variables = read_variables(args["variables"])
        if not (variables.install.bundle and args["platforms"]):
            raise Refusal(
                "bundle", "Set vllm_bundle to a folder, and vllm_bundle_platforms to a list such as [debian-12-x86_64]."
            )
        builder = BundleBuilder(self.find_file(variables.install.bundle), variables, self.cache, self._progress)
        changed = builder.build(args["platforms"], self._task.check_mode)
        return {"changed": changed, "path": str(builder.root)}

    def _progress(self, text: str) -> None:
        if time.monotonic() > self._spoke + QUIET_SECONDS:
            self._spoke = time.monotonic()
            say(f"  {text}")

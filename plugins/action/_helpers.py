"""Sends a host the helper services that differ from what its survey found."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..module_utils._base import paths
from ..module_utils._service import usage
from ..plugin_utils._base.action import Action
from ..plugin_utils._base.templates import ROLES

FILES = ROLES / "vllm" / "files"
SCRIPTS = {"watchdog": FILES / "watchdog.py", "exporter": Path(usage.__file__)}


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        due = {}
        for name, script in SCRIPTS.items():
            texts = {"script": script.read_text("utf-8"), "unit": (FILES / f"{name}.service").read_text("utf-8")}
            if args["found"][name] != (paths.fingerprint(texts.values()) if args[name] else None):
                due[name] = texts if args[name] else None
        return self.call("_helpers", {"helpers": due}) if due else {}

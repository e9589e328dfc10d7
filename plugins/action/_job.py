"""Runs a private module that takes long, printing its progress. meta/runtime.yml says which modules."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._base.action import Action


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        return self.run_job(self._task.action.rpartition(".")[2], args)

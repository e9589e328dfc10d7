"""Runs a private module that takes long, printing its progress. meta/runtime.yml says which modules."""

from __future__ import annotations

from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import Action


class ActionModule(Action[RawJson]):
    """The arguments are the module's own, and the module checks them."""

    def act(self, args: RawJson) -> RawJson:
        return self.run_job(self._task.action.rpartition(".")[2], args)

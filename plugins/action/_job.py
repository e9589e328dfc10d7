"""Runs a private module in the name of this run, printing its progress. meta/runtime.yml says which."""

from __future__ import annotations

from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import Action


class ActionModule(Action[RawJson]):
    """The arguments are the module's own, but for ``seconds``, which a measurement will take."""

    def act(self, args: RawJson) -> RawJson:
        seconds = args.pop("seconds", None)
        return self.run_job(self._task.action.rpartition(".")[2], args, seconds=seconds and float(seconds))

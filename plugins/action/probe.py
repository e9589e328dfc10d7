"""Tells the module of the same name how to talk to the engine. Unlike the other actions, it needs no pydantic."""

from __future__ import annotations

from typing import get_args

from ansible.plugins.action.normal import ActionModule as RunsItsModule

from ..module_utils._contracts.interface import Api
from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._engines.vllm.interface import interface_for


class ActionModule(RunsItsModule):
    def run(self, tmp: None = None, task_vars: RawJson | None = None) -> RawJson:
        # The module itself refuses an api that it does not know, in Ansible's usual words.
        api: Api = next((known for known in get_args(Api) if known == self._task.args.get("api")), "chat")
        self._task.args["interface"] = interface_for(api)
        result: RawJson = super().run(tmp, task_vars)
        return result

"""Stops a run before a batch that would take a model's last healthy host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._contracts.deployment import Watch
from ..module_utils._contracts.gateway import ServingAnswer
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._fleet.guard import require_capacity


class Arguments(TypedDict):
    watch: Watch
    # That of a host that was unreachable, or failed, has none of its keys.
    answers: dict[str, ServingAnswer]


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        require_capacity(args["watch"], {host: answer for host, answer in args["answers"].items() if "own" in answer})
        return {}

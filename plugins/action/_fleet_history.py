"""Sums up all hosts' surveys once, so that planning each host need not read them all again."""

from __future__ import annotations

from typing import TypedDict

from ..module_utils._contracts.deployment import FleetHistory
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.history import commonest_revisions
    from ..plugin_utils._deploy.rollback import newest_change


class Arguments(TypedDict):
    # A survey that failed has none of its keys.
    surveys: dict[str, Survey]
    # Of a few hosts outside --limit.
    peers: list[Survey]
    for_rollback: bool


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> FleetHistory:
        surveys = list(args["surveys"].values())
        return {
            "revisions": commonest_revisions(survey.get("record") for survey in (*args["peers"], *surveys)),
            "newest_change": newest_change(surveys if args["for_rollback"] else []),
        }

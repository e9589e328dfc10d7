"""Sums up all hosts' surveys once, so that planning each host need not read them all again."""

from __future__ import annotations

from typing import TypedDict

from ..module_utils._base.paths import HOST_GATEWAY
from ..module_utils._contracts.deployment import FleetHistory, GatewayIntent
from ..module_utils._contracts.gateway import ServingAnswer
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._base.certificates import tidy_pem
    from ..plugin_utils._deploy.history import commonest, commonest_revisions
    from ..plugin_utils._deploy.rollback import newest_change


class Arguments(TypedDict):
    # A survey that failed has none of its keys.
    surveys: dict[str, Survey]
    # Of a few hosts outside --limit.
    peers: list[Survey]
    for_rollback: bool
    # The fleet gateways as they are, and those that the run goes on to set up.
    fronts: list[ServingAnswer]
    intents: dict[str, GatewayIntent]


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> FleetHistory:
        surveys = list(args["surveys"].values())
        authorities = [answer["fleet"]["ca"] for answer in args["fronts"] if "fleet" in answer]
        authorities += [intent["ca"] or "" for intent in args["intents"].values()]
        known = [survey for survey in (*args["peers"], *surveys) if "revoked" in survey]
        undoable = surveys if args["for_rollback"] else []
        return {
            "revoked": {key: entry for survey in known for key, entry in survey["revoked"][HOST_GATEWAY].items()},
            "checksums": commonest(pair for survey in known for pair in survey["checksums"].items()),
            "authorities": sorted({tidy_pem(ca) for ca in authorities if ca and isinstance(ca, str)}),
            "revisions": commonest_revisions(survey.get("record") for survey in (*args["peers"], *surveys)),
            "changes": sorted({event["name"] for survey in undoable for event in survey.get("history", ())}),
            "newest_change": newest_change(undoable),
        }

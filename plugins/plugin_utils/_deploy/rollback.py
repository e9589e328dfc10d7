"""Which hosts a rollback takes back: those that the fleet's most recent change reached."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ...module_utils._service import configs
from .._settings.variables import Variables
from .activation import describe_activation


def newest_change(surveys: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    changed = [survey for survey in surveys if survey.get("last_change")]
    stamp = max((survey["last_change"]["stamp"] for survey in changed), default=None)
    edits = [_edit(survey) for survey in changed if survey["last_change"]["stamp"] == stamp]
    return {"stamp": stamp, "edits": [edit for edit in edits if edit]}


def describe_rollback(survey: dict[str, Any], variables: Variables, newest: Mapping[str, Any]) -> dict[str, Any]:
    links, change = survey["links"], survey["last_change"]
    # An edit may have been rolled out in several runs: under --limit, or after an interruption.
    reached = change and (change["stamp"] == newest["stamp"] or _edit(survey) in newest["edits"])
    half_way = links[configs.CURRENT] not in (links[configs.LAST_GOOD], links[configs.PREVIOUS])
    going_back = reached and not change["undone"] and not half_way
    target = links[configs.PREVIOUS if going_back else configs.LAST_GOOD]
    result = describe_activation(target, survey["records"].get(target), {}, survey, variables)
    if target == links[configs.CURRENT]:
        result["notes"].append("There is no change to undo here.")
    # The operator's probes describe the change that is being undone.
    return result | {"probes": {}, "last_change": change and change | {"undone": True}}


def _edit(survey: Mapping[str, Any]) -> dict[str, str]:
    """The variables that the host's last change altered, with digests of their new values."""
    records = (survey["records"].get(survey["links"][link], {}) for link in (configs.PREVIOUS, configs.LAST_GOOD))
    old, new = (record.get("asked", {}) for record in records)
    if survey["last_change"]["undone"]:
        old, new = new, old
    return {name: new.get(name, "") for name in sorted({*old, *new}) if old.get(name) != new.get(name)}

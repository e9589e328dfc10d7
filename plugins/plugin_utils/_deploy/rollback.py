"""Which hosts a rollback takes back: those that the fleet's most recent change reached."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._contracts.deployment import HostPlan, NewestChange
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from .._settings.variables import Variables
from .activation import describe_activation
from .changes import setting_changes
from .interruptions import names_of


def newest_change(surveys: Iterable[Survey]) -> NewestChange:
    changed = [(change["stamp"], survey) for survey in surveys if (change := survey.get("last_change"))]
    newest = max((stamp for stamp, _survey in changed), default=None)
    edits = [_edit(survey) for stamp, survey in changed if stamp == newest]
    return {"stamp": newest, "edits": [edit for edit in edits if edit]}


def describe_rollback(survey: Survey, variables: Variables, newest: NewestChange) -> HostPlan:
    links, change = survey["links"], survey["last_change"]
    # An edit may have been rolled out in several runs: under --limit, or after an interruption.
    reached = (
        change and not change["undone"] and (change["stamp"] == newest["stamp"] or _edit(survey) in newest["edits"])
    )
    half_way = links[configs.CURRENT] not in (links[configs.LAST_GOOD], links[configs.PREVIOUS])
    target = links[configs.PREVIOUS if reached and not half_way else configs.LAST_GOOD]
    result = describe_activation(target, survey["records"].get(target or ""), {}, survey, variables)
    if target == links[configs.CURRENT]:
        result["notes"].append("There is no change to undo here.")
    elif (now := survey["record"]) and (then := survey["records"].get(target or "")):
        asked = {*now["asked"].items()} ^ {*then["asked"].items()}
        edited = ", ".join(sorted({f"vllm_{name}" for name, _digest in asked}))
        made = f" of {change['stamp'][:16].replace('T', ' ')} UTC" if change and reached and not half_way else ""
        steps = "; and ".join(setting_changes(now, then, survey["states"], result["states"])) or "restart nothing"
        result["notes"].append(
            f"To undo the change{made}{f' to {edited}' if edited else ''}, rollback will {steps}. The gateway keeps "
            "its settings and keys. Put the inventory back too, or the next deploy makes the change again."
        )
    # Going back may take away a name that the change brought.
    result["gives_up"] = names_of(survey["record"])
    # The operator's probes describe the change that is being undone.
    result["probes"] = {}
    result["last_change"] = {"stamp": change["stamp"], "undone": True} if change else None
    return result


def _edit(survey: Survey) -> dict[str, str]:
    """The variables that the host's last change altered, with digests of their new values."""
    records = (survey["records"].get(survey["links"][link] or "") for link in (configs.PREVIOUS, configs.LAST_GOOD))
    old, new = (record["asked"] if record else {} for record in records)
    if survey["last_change"] and survey["last_change"]["undone"]:
        old, new = new, old
    return {name: new.get(name, "") for name in sorted({*old, *new}) if old.get(name) != new.get(name)}

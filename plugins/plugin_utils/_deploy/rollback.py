"""Where a rollback takes each host: to before the fleet's most recent change, or to a change in its history."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...module_utils._contracts.deployment import HostPlan, NewestChange
from ...module_utils._contracts.record import Record
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from ...module_utils._service.history import CHANGES_KEPT, event_at
from .._base.refusal import Refusal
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
    result = _going_back(target, survey, variables)
    if target == links[configs.CURRENT]:
        result["notes"].append("There is no change to undo here.")
    elif (now := survey["record"]) and (then := survey["records"].get(target or "")):
        asked = {*now["asked"].items()} ^ {*then["asked"].items()}
        edited = ", ".join(sorted({f"vllm_{name}" for name, _digest in asked}))
        made = f" of {change['stamp'][:16].replace('T', ' ')} UTC" if change and reached and not half_way else ""
        result["notes"].append(
            f"To undo the change{made}{f' to {edited}' if edited else ''}, {_steps(now, then, survey, result)}"
        )
    result["last_change"] = {"stamp": change["stamp"], "undone": True} if change else None
    return result


def describe_return(survey: Survey, variables: Variables, name: str, known: Sequence[str]) -> HostPlan:
    """To what the host had after the change of that name. ``known`` are the changes of every host in the run."""
    if name not in known:
        listed = ", ".join(known[-CHANGES_KEPT:]) or "none"
        text = f"vllm_rollback_to is {name}, which is in no host's history. Name one that status shows: {listed}."
        raise Refusal("invalid_setting", text)
    event, now = event_at(survey["history"], name), survey["record"]
    then = survey["records"].get(event["config"]) if event else None
    if not (event and now and then):
        first = f"begins at {survey['history'][0]['name']}" if survey["history"] else "is empty"
        text = f"vllm_rollback_to is {name}, and this host's history {first}."
        raise Refusal("invalid_setting", f"{text} Name a later change, or leave the host out with --limit.")
    result = _going_back(event["config"], survey, variables)
    if event["config"] != survey["links"][configs.CURRENT]:
        result["notes"].append(f"To go back to {name}, {_steps(now, then, survey, result)}")
    return result


def _going_back(target: str | None, survey: Survey, variables: Variables) -> HostPlan:
    result = describe_activation(target, survey["records"].get(target or ""), {}, survey, variables)
    # Going back may take away a name that the change brought.
    result["gives_up"] = names_of(survey["record"])
    # The operator's probes describe the change that is being undone.
    result["probes"] = {}
    result["summary"] = f"rollback: {result['summary']}"
    return result


def _steps(now: Record, then: Record, survey: Survey, result: HostPlan) -> str:
    steps = "; and ".join(setting_changes(now, then, survey["states"], result["states"])) or "restart nothing"
    return (
        f"rollback will {steps}. The gateway keeps its settings and keys. Put the inventory back too, or the next "
        "deploy makes the change again."
    )


def _edit(survey: Survey) -> dict[str, str]:
    """The variables that the host's last change altered, with digests of their new values."""
    records = (survey["records"].get(survey["links"][link] or "") for link in (configs.PREVIOUS, configs.LAST_GOOD))
    old, new = (record["asked"] if record else {} for record in records)
    if survey["last_change"] and survey["last_change"]["undone"]:
        old, new = new, old
    return {name: new.get(name, "") for name in sorted({*old, *new}) if old.get(name) != new.get(name)}

"""What activating a configuration would do to a host as it is now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._base import paths
from ...module_utils._base.system import file_diff
from ...module_utils._contracts.deployment import Difference
from ...module_utils._contracts.record import Record, States
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from .._base.units import format_size
from .._gateway.members import model_label

# For the table's one word, the first that applies.
BY_WEIGHT = ("restart", "new", "start", "remove", "stop", "drain", "resume", "repair")


def instance_changes(
    record: Record | None,
    files: Mapping[str, str],
    states: Mapping[str, str],
    survey: Survey,
    restart: bool,
) -> dict[str, str]:
    wanted = configs.instances_of(record)
    changes = {name: "remove" for name in survey["instances"] if name not in wanted}
    for name, (service, _plan) in wanted.items():
        found, was = survey["instances"].get(name), survey["states"].get(service, "present")
        state = states.get(service, was)
        if found is None:
            changes[name] = "new"
        elif state == "stopped":
            changes[name] = "stop" if found["running"] else ""
        elif state == "drained" and not restart:
            changes[name] = "drain" if was != state else ""
        elif not found["running"]:
            changes[name] = "start"
        elif restart or (record and found["running"] != record["fingerprints"][name]):
            changes[name] = "restart"
        elif was != state:
            changes[name] = "resume"
        elif any((text or "") != files.get(file, text or "") for file, text in found["files"].items()):
            changes[name] = "repair"
    return {name: change for name, change in sorted(changes.items()) if change}


def headline(changes: Mapping[str, str]) -> str | None:
    return next((change for change in BY_WEIGHT if change in changes.values()), None)


def services_with_a_gap(record: Record | None, changes: Mapping[str, str]) -> list[str]:
    """Those that lose a running replica while no other on the host can serve."""
    gaps = []
    for name, service in (record["plan"]["services"] if record else {}).items():
        own = [changes.get(instance["name"]) for instance in service["instances"]]
        running = [change for change in own if change not in ("new", "start")]
        # Dropped replicas go before any other starts.
        shrinks = any(change == "remove" and paths.service_of(other) == name for other, change in changes.items())
        if running == ["restart"] or (shrinks and not running):
            gaps.append(name)
    return gaps


def installed_files(survey: Survey, instance: str) -> dict[str, str | None]:
    return survey["instances"][instance]["files"] if instance in survey["instances"] else {}


def differences(files: Mapping[str, str], changes: Mapping[str, str], survey: Survey) -> list[Difference]:
    """For --diff. The secrets file is left out."""
    entries = []
    for instance, change in changes.items():
        installed = installed_files(survey, instance)
        for name, path in paths.instance_files(instance).items():
            before = installed.get(name) or ""
            after = "" if change == "remove" else files.get(name, before)
            if before != after and path.suffix != ".secrets":
                entries.append(file_diff(path, before, after))
    return entries


def setting_changes(before: Record, after: Record, states_before: States, states_after: States) -> Iterator[str]:
    """In the operator's words, each to follow "would" or "will"."""
    for name in sorted({*before["plan"]["services"], *after["plan"]["services"]}):
        now, then = (_settings(record, name) for record in (before, after))
        if not (now and then):
            yield f"remove the service {name}" if now else f"add the service {name}, with {then['model']}"
            continue
        now["state"], then["state"] = states_before.get(name, "present"), states_after[name]
        changes = [f"{key} from {now[key]} to {then[key]}" for key in now if now[key] != then[key] and key != "files"]
        if now != then:
            yield f"change {name}: {', '.join(changes) or 'its arguments, environment or unit'}"


def summary(before: Record | None, after: Record | None) -> str:
    """For a host's history."""
    services = after["plan"]["services"] if after else {}
    if not (before and after):
        return f"deploy {', '.join(model_label(service['model']) for service in services.values())}"
    return "; ".join(setting_changes(before, after, {}, dict.fromkeys(services, "present")))


def shares_of(record: Record | None) -> dict[str, int]:
    services = record["plan"]["services"] if record else {}
    return {name: service["traffic_share"] for name, service in services.items() if "traffic_share" in service}


def _settings(record: Record, name: str) -> dict[str, object]:
    """What the operator calls a setting -> its value."""
    service = record["plan"]["services"].get(name)
    if service is None:
        return {}
    first, model = service["instances"][0], service["model"]
    return {
        "model": model_label(model),
        "served_names": service["served_names"],
        "traffic_share": service.get("traffic_share", "none"),
        "tool_parser": service["tool_parser"] or "off",
        "reasoning_parser": service["reasoning_parser"] or "off",
        "dtype": service["dtype"],
        "weight_format": service["weight_format"],
        "speculation": draft["name"] if (draft := service["draft"]) else service["speculation"],
        "adapters": {name: one["name"] for name, one in service["adapters"].items()},
        "kv_cache_dtype": service["kv_cache_dtype"],
        "max_model_len": service["max_model_len"],
        "block_size": service["block_size"],
        "enforce_eager": service["enforce_eager"],
        "engine": service["engine"],
        "version": record["uses"][name]["version"],
        "installation": record["uses"][name].get("image", record["uses"][name]["kind"]).partition("@")[0],
        "disk cache": format_size(
            sum(one["disk_cache"]["disk_bytes"] for one in service["instances"] if "disk_cache" in one)
        ),
        "replicas": len(service["instances"]),
        "KV cache": format_size(first["kv_cache_bytes"]),
        "max_requests": first["max_requests"],
        "files": [record["fingerprints"][instance["name"]] for instance in service["instances"]],
    }

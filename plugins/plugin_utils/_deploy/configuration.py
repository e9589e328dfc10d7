"""A host's configuration folder: each instance's unit and environment, and the record that names the folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._base import paths
from ...module_utils._base.system import to_json
from ...module_utils._service import configs
from .._base.meaning import settings_in
from .._base.templates import env_value, render
from .._engines.vllm.runtime import plugin_names
from .._settings.variables import Variables

# Not in the template: the controller cannot read a host's secrets back, so it could not tell a comment from a change.
SECRETS_HEADER = "# Managed by cpuserve.llm. The next deploy undoes any edit.\n"


@dataclass(frozen=True)
class ServiceFiles:
    uses: dict[str, str]
    # Without the secrets.
    files: dict[str, str]
    fingerprints: dict[str, str]


def build_configuration(
    plan: dict[str, Any],
    models: Mapping[str, dict[str, Any]],
    runtime: dict[str, Any],
    variables: Variables,
    survey: dict[str, Any],
) -> dict[str, Any]:
    """``files`` has no secrets, and covers the planned services alone: the host carries over those that are kept."""
    before = survey["record"]
    record: dict[str, Any] = {"format_version": configs.FORMAT_VERSION, "plan": plan, "models": {}, "uses": {}}
    files: dict[str, str] = {}
    fingerprints: dict[str, str] = {}
    for name, service in plan["services"].items():
        if name in models:
            own = _on_its_old_runtime(plan, name, runtime, variables, survey)
            own = own or _service_files(plan, name, runtime, variables, survey)
            record["models"][name], record["uses"][name] = models[name], own.uses
            fingerprints |= own.fingerprints
            files |= own.files
        else:
            record["models"][name], record["uses"][name] = before["models"][name], before["uses"][name]
            fingerprints |= {item["name"]: before["fingerprints"][item["name"]] for item in service["instances"]}
    record |= {"fingerprints": fingerprints, "asked": variables.digests()}
    return {"id": paths.fingerprint([to_json(record)])[:12], "record": record, "files": files, "services": list(models)}


def _on_its_old_runtime(
    plan: dict[str, Any], name: str, runtime: dict[str, Any], variables: Variables, survey: dict[str, Any]
) -> ServiceFiles | None:
    """A service that release 0.1.0 proved needs none of the later patches. It gets them when it next changes."""
    proven = survey["links"][configs.CURRENT] == survey["links"][configs.LAST_GOOD]
    if not (survey["record"] and proven and runtime["id_in_0_1"] in survey["runtimes"]):
        return None
    own = _service_files(plan, name, runtime | {"id": runtime["id_in_0_1"]}, variables, survey)
    return own if own.fingerprints.items() <= survey["record"]["fingerprints"].items() else None


def _service_files(
    plan: dict[str, Any], name: str, runtime: dict[str, Any], variables: Variables, survey: dict[str, Any]
) -> ServiceFiles:
    service = plan["services"][name]
    own = ServiceFiles(uses_of(service, plan["host"], runtime), {}, {})
    deployed = survey["record"]["fingerprints"] if survey["record"] else {}
    for instance in service["instances"]:
        secrets = secret_file(instance, variables.extra_env(name))
        wanted = instance_files(service, instance, own.uses, runtime)
        found = survey["instances"].get(instance["name"], {}).get("files", {})
        installed = {file: found.get(file) or "" for file in wanted}
        untouched = paths.fingerprint([*installed.values(), secrets]) == deployed.get(instance["name"])
        # Files that differ only in their comments stay as they are, so that the engine goes on running.
        if untouched and all(settings_in(installed[file]) == settings_in(wanted[file]) for file in wanted):
            wanted = installed
        own.files.update(wanted)
        own.fingerprints[instance["name"]] = paths.fingerprint([*wanted.values(), secrets])
    return own


def secret_files(plan: dict[str, Any], services: list[str], variables: Variables) -> dict[str, str]:
    return {
        f"{instance['name']}.secrets": secret_file(instance, variables.extra_env(name))
        for name in services
        for instance in plan["services"][name]["instances"]
    }


def secret_file(instance: dict[str, Any], extra_env: Mapping[str, str]) -> str:
    return SECRETS_HEADER + "".join(f"{key}={env_value(extra_env[key])}\n" for key in instance["secret_env"])


def uses_of(service: dict[str, Any], hardware: dict[str, Any], runtime: dict[str, Any]) -> dict[str, str]:
    folder = str(paths.model_folder(service["model"]))
    # Kernels are compiled for the very CPU, and a virtual machine may move to another.
    compiled_for = paths.fingerprint([folder, service["dtype"], hardware["isa"], hardware["cpu_model"] or ""])[:8]
    return {
        "runtime": runtime["id"],
        "version": runtime["version"],
        "model": folder,
        "cache": f"{runtime['id']}-{compiled_for}",
    }


def instance_files(
    service: dict[str, Any], instance: dict[str, Any], uses: dict[str, str], runtime: dict[str, Any]
) -> dict[str, str]:
    installed = paths.instance_files(instance["name"])
    outside = [uses["model"], runtime["existing_path"] or ""]
    unit = render(
        "vllm",
        "vllm.service.j2",
        service=service,
        instance=instance,
        user=paths.USER,
        runtime=paths.RUNTIMES / runtime["id"],
        model=uses["model"],
        cache=paths.CACHES / uses["cache"],
        files=list(installed.values()),
        started_with=paths.started_with(instance["name"]),
        reads_home=any(path.startswith(("/home/", "/root/", "/run/user/")) for path in outside),
        temporary=[path for path in outside if path.startswith(("/tmp/", "/var/tmp/"))],
    )
    environment = render("vllm", "vllm.env.j2", env=_with_our_plugin(instance["env"], runtime))
    return dict(zip(installed, (unit, environment), strict=False))


def _with_our_plugin(env: dict[str, str], runtime: dict[str, Any]) -> dict[str, str]:
    """Either variable, set by the operator, would otherwise hide the patches from vLLM."""
    ours = {
        "PYTHONPATH": (":", [str(paths.RUNTIMES / runtime["id"] / "plugin")]),
        "VLLM_PLUGINS": (",", plugin_names(runtime["version"])),
    }
    return env | {
        name: separator.join(filter(None, [env[name], *items]))
        for name, (separator, items) in ours.items()
        if name in env
    }

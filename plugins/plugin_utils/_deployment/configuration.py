"""A host's configuration folder: each instance's unit and environment, and the record that names the folder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._service import configs, paths
from ...module_utils._service.system import to_json
from .._templates import render
from .runtime import plugin_names
from .variables import Variables


def build_configuration(
    plan: dict[str, Any],
    models: Mapping[str, dict[str, Any]],
    runtime: dict[str, Any],
    variables: Variables,
    before: dict[str, Any] | None,
) -> dict[str, Any]:
    """``files`` has no secrets, and covers the planned services alone: the host carries over those that are kept."""
    secrets = secret_files(plan, list(models), variables)
    record: dict[str, Any] = {"format_version": configs.FORMAT_VERSION, "plan": plan, "models": {}, "uses": {}}
    files: dict[str, str] = {}
    fingerprints = {}
    for name, service in plan["services"].items():
        if name in models or before is None:
            record["models"][name], record["uses"][name] = models[name], uses_of(service, plan["host"], runtime)
            for instance in service["instances"]:
                own = instance_files(service, instance, record["uses"][name], runtime)
                fingerprints[instance["name"]] = paths.fingerprint(
                    [*own.values(), secrets[f"{instance['name']}.secrets"]]
                )
                files |= own
        else:
            record["models"][name], record["uses"][name] = before["models"][name], before["uses"][name]
            fingerprints |= {item["name"]: before["fingerprints"][item["name"]] for item in service["instances"]}
    record |= {"fingerprints": fingerprints, "asked": variables.digests()}
    return {"id": paths.fingerprint([to_json(record)])[:12], "record": record, "files": files, "services": list(models)}


def secret_files(plan: dict[str, Any], services: list[str], variables: Variables) -> dict[str, str]:
    return {
        f"{instance['name']}.secrets": secret_file(instance, variables.extra_env(name))
        for name in services
        for instance in plan["services"][name]["instances"]
    }


def secret_file(instance: dict[str, Any], extra_env: Mapping[str, str]) -> str:
    return render("vllm", "vllm.env.j2", env={key: extra_env[key] for key in instance["secret_env"]})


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

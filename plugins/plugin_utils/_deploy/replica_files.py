"""The three files of one replica: its systemd unit, its environment and its secrets."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._base import paths
from ...module_utils._contracts.plan import Hardware, Instance, Service
from ...module_utils._contracts.record import Uses
from .._base.templates import env_value, render
from .._engines.vllm.runtime import with_our_plugin
from .._settings.variables import Variables
from .downloads import folder_on_host

# Not in the template: the controller cannot read a host's secrets back, so it could not tell a comment from a change.
SECRETS_HEADER = "# Managed by cpuserve.llm. The next deploy undoes any edit.\n"


def uses_of(service: Service, hardware: Hardware, runtime_id: str, variables: Variables) -> Uses:
    folder = folder_on_host(service["model"], variables.neighbours.models_dir)
    # The engine compiles code for the very CPU, and a virtual machine may move to another.
    compiled_for = paths.fingerprint([folder, service["dtype"], hardware["isa"], hardware["cpu_model"] or ""])[:8]
    uses: Uses = {
        "runtime": runtime_id,
        "version": variables.install.version,
        "model": folder,
        "cache": f"{runtime_id}-{compiled_for}",
    }
    if draft := service.get("draft"):
        uses["draft"] = folder_on_host(draft, variables.neighbours.models_dir)
    if adapters := service.get("adapters"):
        uses["adapters"] = {name: folder_on_host(adapters[name], variables.neighbours.models_dir) for name in adapters}
    return uses


def instance_files(instance: Instance, uses: Uses, variables: Variables) -> dict[str, str]:
    """The unit and the environment."""
    installed, runtime = paths.instance_files(instance["name"]), paths.RUNTIMES / uses["runtime"]
    install = variables.install
    existing = (install.existing_path or "") if install.install_source == "existing" else ""
    outside = [uses["model"], uses.get("draft", ""), *uses.get("adapters", {}).values(), existing]
    unit = render(
        "vllm",
        "vllm.service.j2",
        instance=instance,
        user=paths.USER,
        runtime=runtime,
        model=uses["model"],
        draft=uses.get("draft"),
        adapters=uses.get("adapters", {}),
        cache=paths.CACHES / uses["cache"],
        files=list(installed.values()),
        started_with=paths.started_with(instance["name"]),
        reads_home=any(path.startswith(("/home/", "/root/", "/run/user/")) for path in outside),
        temporary=[path for path in outside if path.startswith(("/tmp/", "/var/tmp/"))],
        overrides=variables.neighbours.unit_overrides,
    )
    environment = render(
        "vllm", "vllm.env.j2", env=with_our_plugin(instance["env"], runtime / "plugin", uses["version"])
    )
    return dict(zip(installed, (unit, environment), strict=False))


def secret_file(instance: Instance, extra_env: Mapping[str, str]) -> str:
    return SECRETS_HEADER + "".join(f"{key}={env_value(extra_env[key])}\n" for key in instance["secret_env"])

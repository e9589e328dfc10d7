"""The files of one replica: its systemd unit, its environment, its disk cache's unit and its secrets."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ...module_utils._base import paths
from ...module_utils._contracts.install import Installed
from ...module_utils._contracts.plan import Hardware, Instance, Service
from ...module_utils._contracts.record import Uses
from ...module_utils._install.kinds import packages_of, runtime_of
from ...module_utils._install.runtime import ENVIRONMENT
from .._base.templates import env_value, render
from .._engines.hosting import Places, Start
from .._engines.registry import engine_of
from .._settings.variables import Variables
from .downloads import folder_on_host

# Not in the template: the controller cannot read a host's secrets back, so it could not tell a comment from a change.
SECRETS_HEADER = "# Managed by cpuserve.llm. The next deploy undoes any edit.\n"
# The sandbox hides these, unless the unit says otherwise.
HOMES, TEMPORARY = ("/home/", "/root/", "/run/user/"), ("/tmp/", "/var/tmp/")


def uses_of(
    service: Service, hardware: Hardware, installed: Installed, image: str | None, variables: Variables
) -> Uses:
    folder = folder_on_host(service["model"], variables.neighbours.models_dir)
    # The engine compiles code for the very CPU, and a virtual machine may move to another. Models share a folder, in
    # which the engine keeps each one's code apart, so that a new model finds the compiler's headers ready.
    compiled_for = [installed["overlay"], service["dtype"], hardware["isa"], hardware["cpu_model"] or ""]
    uses: Uses = {
        "kind": installed["kind"],
        "runtime": installed["runtime"],
        "overlay": installed["overlay"],
        "version": engine_of(service).version(variables.install.version),
        "model": folder,
        # It is short because sockets lie in it, whose paths may have 107 bytes.
        "cache": f"{service['engine']}-{paths.fingerprint(compiled_for)[:12]}",
    }
    if image:
        uses["image"] = image
    if caches := [instance["disk_cache"]["folder"] for instance in service["instances"] if "disk_cache" in instance]:
        uses["disk_caches"] = caches
    if draft := service["draft"]:
        uses["draft"] = folder_on_host(draft, variables.neighbours.models_dir)
    if adapters := service["adapters"]:
        uses["adapters"] = {name: folder_on_host(adapters[name], variables.neighbours.models_dir) for name in adapters}
    return uses


def model_folders(uses: Uses) -> list[str]:
    return list(filter(None, [uses["model"], uses.get("draft"), *uses.get("adapters", {}).values()]))


def instance_files(service: Service, instance: Instance, uses: Uses, variables: Variables) -> dict[str, str]:
    """All but the secrets."""
    name, engine, install = instance["name"], engine_of(service), variables.install
    places = Places(
        uses=uses,
        scratch=paths.started_with(name).parent,
        disk_cache_run=paths.RUN.with_name(paths.disk_cache_unit(name).removesuffix(".service")),
    )
    start, installed, mounts = engine.start(instance, places), paths.instance_files(name), model_folders(uses)
    existing = (install.existing_path or "") if install.install_source == "existing" else ""
    cache_unit = _disk_cache_unit(instance, places, start, existing) if start.cache_command else ""
    unit_file, env_file, cache_file, secrets_file = installed.values()
    unit = render(
        "vllm",
        "vllm.service.j2",
        title=engine.title,
        instance=instance,
        user=paths.USER,
        start=start,
        mounts=mounts,
        disk_cache_unit=cache_file.name if cache_unit else None,
        cache=paths.CACHES / uses["cache"],
        env_files=[runtime_of(uses).folder / ENVIRONMENT, env_file, secrets_file],
        files=[unit_file, env_file, *[cache_file] * bool(cache_unit), secrets_file],
        started_with=paths.started_with(name),
        overrides=variables.neighbours.unit_overrides,
        **_container(uses, unit_file.stem, *(f"--read={folder}" for folder in mounts)),
        **_sandbox([*mounts, existing]),
    )
    return dict(zip(installed, (unit, render("vllm", "vllm.env.j2", env=start.env), cache_unit), strict=False))


def secret_file(instance: Instance, extra_env: Mapping[str, str]) -> str:
    return SECRETS_HEADER + "".join(f"{key}={env_value(extra_env[key])}\n" for key in instance["secret_env"])


def _disk_cache_unit(instance: Instance, places: Places, start: Start, existing: str) -> str:
    return render(
        "vllm",
        "disk-cache.service.j2",
        instance=instance,
        cache=instance["disk_cache"],
        engine_unit=paths.engine_unit(instance["name"]),
        user=paths.USER,
        run=places.disk_cache_run,
        start=start,
        **_container(places.uses, places.disk_cache_run.name, f"--write={instance['disk_cache']['folder']}"),
        **_sandbox([existing]),
    )


def _container(uses: Uses, name: str, *options: str) -> dict[str, object]:
    """Both commands are empty unless the runtime is an image."""
    launcher = partial(runtime_of(uses).launcher, packages_of(uses).parent, f"--name={name}")
    return {"launcher": launcher(*options), "remover": launcher("--remove")}


def _sandbox(outside: list[str]) -> dict[str, object]:
    return {
        "reads_home": any(path.startswith(HOMES) for path in outside),
        "temporary": [path for path in outside if path.startswith(TEMPORARY)],
    }

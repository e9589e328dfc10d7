"""What is installed and free on a host: all that preflight and the plan's change column need. Needs no root."""

from __future__ import annotations

import ipaddress
import os
import pwd
import re
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import OperatorError
from .._model.describe import describe
from .._model.sources import Folder, is_folder
from . import configs, execution, gateway, instances, paths, platforms, selinux
from .helpers import helper_state
from .system import attempt, children, read_text

GATEWAY_PACKAGE = "haproxy"
SELINUX_PACKAGE = "policycoreutils"
LISTENING = "0A"


def survey(models: list[Any], existing_path: str | None, history: bool) -> dict[str, Any]:
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', read_text(Path("/etc/os-release")) or "", re.MULTILINE))
    platform = _platform(release)
    installed = _installed_packages(platform["family"])
    gateway_packages = [GATEWAY_PACKAGE, *([SELINUX_PACKAGE] if selinux.is_enabled() else [])]
    links = {link: configs.linked(link) for link in configs.LINKS}
    return {
        "platform": platform,
        "os_version": release.get("VERSION_ID", ""),
        "glibc": _glibc(),
        "systemd": Path("/run/systemd/system").is_dir(),
        "selinux": selinux.is_enabled(),
        "selinux_checksum": selinux.installed_checksum(),
        "needrestart_rule": read_text(paths.NEEDRESTART_RULE),
        "noexec": execution.noexec_folders(),
        "fapolicyd_blocks": execution.fapolicyd_blocks(),
        "missing_packages": [name for name in platform["packages"] if name not in installed],
        "missing_gateway_packages": [name for name in gateway_packages if name not in installed],
        "users": [name for name in (paths.USER, paths.GATEWAY_USER) if _uid(name) is not None],
        "disks": {"runtimes": _disk(paths.RUNTIMES), "models": _disk(paths.MODELS), "shm": _disk(Path("/dev/shm"))},
        "listeners": list(_listeners()),
        "runtimes": [folder.name for folder in children(paths.RUNTIMES) if (folder / paths.COMPLETE).exists()],
        "models": {str(folder): _downloaded(folder) for folder in children(paths.MODELS)},
        "folders": {model: _folder(model) for model in map(str, models) if is_folder(model)},
        "existing_problem": existing_path and _access_problem([Path(existing_path, "bin", "vllm")]),
        "links": links,
        "record": configs.record_of(links[configs.CURRENT]),
        # A login without root cannot read the secrets, and so never finds a configuration intact.
        "intact": [config for config in set(links.values()) if config and configs.is_intact(config)],
        "records": {config: configs.record_of(config) for config in links.values() if config and history},
        "last_change": configs.read_last_change(),
        "states": configs.read_states(),
        "instances": {name: instances.observe(name) for name in instances.installed_instances()},
        "helpers": {name: helper_state(name) for name in paths.HELPERS},
        "gateways": {name: gateway.read_state(name) for name in paths.GATEWAYS},
    }


def _platform(release: dict[str, str]) -> dict[str, Any]:
    python = re.search(r"3\.\d+", attempt(["/usr/bin/python3", "--version"])[1])
    return platforms.describe_platform(
        platforms.platform_name(release), release.get("ID_LIKE", ""), python and python[0]
    )


def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2] or None
    except (ValueError, OSError):
        return None


def _installed_packages(family: str | None) -> set[str]:
    if family == "rhel":
        return set(attempt(["rpm", "--query", "--all", "--queryformat", "%{NAME}\n"])[1].split())
    rows = map(
        str.split, attempt(["dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package}\n"])[1].splitlines()
    )
    return {row[1] for row in rows if len(row) == 2 and row[0] == "installed"}


def _uid(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None


def _disk(path: Path) -> dict[str, Any]:
    existing = execution.nearest_folder(path)
    usage = shutil.disk_usage(existing)
    return {"path": str(path), "device": existing.stat().st_dev, "free": usage.free, "size": usage.total}


def _listeners() -> Iterator[dict[str, Any]]:
    owners = {_uid(name): name for name in (paths.USER, paths.GATEWAY_USER)}
    for table in ("tcp", "tcp6"):
        for row in map(str.split, (read_text(Path("/proc/net", table)) or "").splitlines()[1:]):
            if row[3] == LISTENING:
                address, port = row[1].split(":")
                words = [int(address[start : start + 8], 16) for start in range(0, len(address), 8)]
                packed = struct.pack(f"={len(words)}I", *words)
                yield {
                    "address": str(ipaddress.ip_address(packed)),
                    "port": int(port, 16),
                    "ours": owners.get(int(row[7])),
                }


def _downloaded(folder: Path) -> dict[str, int]:
    """Size of each file, partial downloads included."""
    return {str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*") if file.is_file()}


def _folder(path: str) -> dict[str, Any]:
    try:
        model = describe(Folder(path))
    except OperatorError as error:
        return {"error": {"text": error.text, **error.details}}
    return {"model": model, "problem": _access_problem([Path(model["name"], file["path"]) for file in model["files"]])}


def _access_problem(files: list[Path]) -> str | None:
    """Why the service's user could not read one of the files."""
    ask_the_kernel = os.geteuid() == 0 and _uid(paths.USER) is not None
    for file in files:
        if not os.path.exists(file):
            return f"{file} does not exist"
        closed = [step for step in (*file.parents, *file.resolve().parents) if not step.stat().st_mode & 0o001]
        closed += [] if file.stat().st_mode & 0o004 else [file]
        # A group or an ACL may let the user in, though the mode keeps others out.
        if closed and not (ask_the_kernel and attempt(["runuser", "-u", paths.USER, "--", "test", "-r", file])[0] == 0):
            return f"the user {paths.USER} cannot read {closed[0]}"
    return None

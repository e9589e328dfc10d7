"""What is installed and free on a host: all that preflight and the plan's change column need. Needs no root."""

from __future__ import annotations

import ipaddress
import os
import platform
import pwd
import re
import shutil
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._base import paths, reservation
from .._base.errors import OperatorError
from .._base.system import attempt, children, read_text
from .._contracts.survey import AdapterAnswer, Disk, ListeningSocket, ModelAnswer, Platform, Survey
from .._gateway import files as gateway_files
from .._gateway.revocations import read_revoked
from .._gateway.serving import host_serving
from .._host.facts import read_host
from .._install.damage import marked_files
from .._install.kinds import is_whole, known_checksums
from .._model.adapter import describe_adapter
from .._model.describe import describe
from .._model.sources import Folder, is_folder
from .._system import execution, platforms, selinux
from .._system.network import own_addresses
from . import configs, instances
from .helpers import helper_state
from .history import event_at, read_history
from .models import downloads_in

GATEWAY_PACKAGE = "haproxy"
FLOATING_PACKAGES = ("keepalived", "nftables")
SELINUX_PACKAGE = "policycoreutils"
# A socket's state, as /proc/net/tcp spells it.
LISTENING = "0A"


def survey(
    models: Sequence[object],
    adapters: Sequence[object],
    models_dir: Path,
    existing_programs: Sequence[Path],
    rollback_to: str | None,
    disk_cache_dirs: Sequence[str] = (),
) -> Survey:
    """Models and adapters that name a folder are read. So is the record of the change ``rollback_to``."""
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', read_text(Path("/etc/os-release")) or "", re.MULTILINE))
    system = _platform(release)
    installed = _installed_packages(system["family"])
    gateway_packages = [GATEWAY_PACKAGE, *([SELINUX_PACKAGE] if selinux.is_enabled() else [])]
    links = {link: configs.linked(link) for link in configs.LINKS}
    record, states, damaged = configs.record_of(links[configs.CURRENT]), configs.read_states(), marked_files()
    events = read_history()
    target = event_at(events, rollback_to or "")
    # Each record is large, and most runs need only the current one.
    wanted = (
        {*links.values(), target and target["config"]}
        if rollback_to is not None
        else {links[configs.LAST_GOOD]} - {links[configs.CURRENT]}
    )
    return {
        "platform": system,
        "os_version": release.get("VERSION_ID", ""),
        "glibc": _glibc(),
        "systemd": Path("/run/systemd/system").is_dir(),
        "selinux": selinux.is_enabled(),
        "selinux_checksum": selinux.installed_checksum(),
        "needrestart_rule": read_text(paths.NEEDRESTART_RULE),
        "noexec": execution.noexec_folders(),
        "fapolicyd_blocks": execution.fapolicyd_blocks(),
        "missing_packages": sorted({*system["packages"], *system["image_packages"]} - installed),
        "missing_gateway_packages": [name for name in gateway_packages if name not in installed],
        "users": [name for name in (paths.USER, paths.GATEWAY_USER) if _uid(name) is not None],
        "disks": {
            "runtimes": _disk(paths.RUNTIMES),
            "images": _disk(paths.IMAGES),
            "models": _disk(models_dir),
            "shm": _disk(Path("/dev/shm")),
            **{str(Path(folder)): _disk(Path(folder)) for folder in disk_cache_dirs if folder.startswith("/")},
        },
        "listeners": list(listening_sockets()),
        "runtimes": [folder.name for folder in children(paths.RUNTIMES) if is_whole(folder)],
        "checksums": known_checksums(),
        "models": {str(folder): _downloaded(folder, damaged) for folder in downloads_in(models_dir)},
        "folders": {model: _folder(model) for model in map(str, models) if is_folder(model)},
        "adapter_folders": {name: _adapter(name) for name in map(str, adapters) if is_folder(name)},
        "existing_problems": {program.name: _access_problem([program]) for program in existing_programs},
        "links": links,
        "record": record,
        # A login without root cannot read the secrets, and so never finds a configuration intact.
        "intact": [config for config in {*links.values(), *wanted} if config and configs.is_intact(config)],
        "records": {config: configs.record_of(config) for config in wanted if config},
        "history": events,
        "last_change": configs.read_last_change(),
        "states": states,
        "instances": {name: instances.observe(name) for name in instances.installed_instances()},
        "helpers": {name: helper_state(name) for name in paths.HELPERS},
        "gateways": {name: gateway_files.read_state(name) for name in paths.GATEWAYS},
        "revoked": {name: read_revoked(name) for name in paths.GATEWAYS},
        "own_certificates": {name: gateway_files.own_certificate(name) for name in paths.GATEWAYS},
        "routed": gateway_files.routed_hosts(),
        "gateway_ca": gateway_files.read_file(paths.FLEET_GATEWAY, gateway_files.AUTHORITIES),
        "addresses": own_addresses(),
        "has_peer_key": (paths.ETC / paths.FLEET_GATEWAY / gateway_files.PEER_KEY).exists(),
        "missing_floating_packages": [name for name in FLOATING_PACKAGES if name not in installed],
        "is_busy": paths.HOLDER.exists() or reservation.current() is not None,
        "serving": host_serving(record, states),
        "memory_bytes": read_host()["memory_bytes"],
        "damaged": damaged,
    }


def _platform(release: dict[str, str]) -> Platform:
    python = re.search(r"3\.\d+", attempt(["/usr/bin/python3", "--version"])[1])
    return platforms.describe_platform(
        platforms.platform_name(release), release.get("ID_LIKE", ""), python[0] if python else None
    )


def _glibc() -> str | None:
    library, version = platform.libc_ver()
    return version if library == "glibc" else None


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


def _disk(path: Path) -> Disk:
    existing = execution.nearest_folder(path)
    usage = shutil.disk_usage(existing)
    return {"path": str(path), "device": existing.stat().st_dev, "free": usage.free, "size": usage.total}


def listening_sockets() -> Iterator[ListeningSocket]:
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


def _downloaded(folder: Path, damaged: Mapping[str, bool]) -> dict[str, int]:
    """Size of each sound file, partial downloads included."""
    files = (file for file in folder.rglob("*") if file.is_file() and damaged.get(str(file), True))
    return {str(file.relative_to(folder)): file.stat().st_size for file in files}


def _folder(path: str) -> ModelAnswer:
    try:
        model = describe(Folder(path))
    except OperatorError as error:
        return {"error": {"text": error.text, "code": error.details.get("code", "model_invalid")}}
    files = [paths.model_folder(model) / file["path"] for file in model["files"]]
    return {"model": model, "problem": _access_problem(files)}


def _adapter(path: str) -> AdapterAnswer:
    try:
        adapter = describe_adapter(Folder(path))
    except OperatorError as error:
        return {"error": {"text": error.text, "code": error.details.get("code", "model_invalid")}}
    if problem := _access_problem([Path(adapter["name"], file["path"]) for file in adapter["files"]]):
        text = f"The service could not load {path}: {problem}. Open it with chmod o+rX."
        return {"error": {"text": text, "code": "model_access"}}
    return {"adapter": adapter}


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

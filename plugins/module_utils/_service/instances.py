"""One engine's installed files and its unit."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._base import paths
from .._base.system import attempt, delete, read_text, write_text
from .._contracts.survey import InstalledReplica
from .._system import network, systemd
from . import configs


def installed_instances() -> list[str]:
    prefix, suffix = paths.engine_unit("*").split("*")
    return sorted(
        unit.name.removeprefix(prefix).removesuffix(suffix) for unit in paths.UNITS.glob(paths.engine_unit("*"))
    )


def running_fingerprint(instance: str) -> str | None:
    """None unless it is running."""
    if not systemd.is_active(paths.engine_unit(instance)):
        return None
    return (read_text(paths.started_with(instance)) or "unknown").partition(" ")[0]


def observe(instance: str) -> InstalledReplica:
    files = {
        name: read_text(path) for name, path in paths.instance_files(instance).items() if path.suffix != ".secrets"
    }
    return {"running": running_fingerprint(instance), "files": files}


def edited_files(config: str, instance: str) -> list[str]:
    stored = configs.files_of(config, instance)
    files = paths.instance_files(instance)
    return [str(path) for name, path in files.items() if (read_text(path) or "") != stored[name]]


def units_of(instance: str) -> list[str]:
    """Its engine's, and its disk cache's if it has one."""
    cache = paths.disk_cache_unit(instance)
    return [paths.engine_unit(instance), *([cache] if (paths.UNITS / cache).exists() else [])]


def stop(instance: str) -> None:
    """systemd would stop the disk cache too, but not wait for it, and a start could then keep the old one."""
    systemd.control("stop", *units_of(instance))


def install(instance: str, files: Mapping[str, str]) -> bool:
    targets = paths.instance_files(instance)
    written = [
        write_text(targets[name], text, configs.file_mode(name)) if text else delete(targets[name])
        for name, text in files.items()
    ]
    if any(written) or systemd.show(paths.engine_unit(instance))["NeedDaemonReload"] == "yes":
        systemd.control("daemon-reload")
    return any(written)


def start_temporary(config: str, instance: str, port: int) -> int:
    """Starts a copy of it from that configuration, under another name and on a free port, which it returns.

    The copy is never enabled, and is in no configuration: a reboot or the next deploy clears it away.
    """
    name, records = paths.temporary(instance), (configs.record_of(configs.linked(link)) for link in configs.LINKS)
    free = network.free_port(port, {taken for record in records for taken in configs.ports_of(record).values()})
    # Each of its own files and folders is named after its unit, or lies with the other replicas' environments.
    own_name = re.compile(rf"(cpuserve-vllm-|{re.escape(str(paths.INSTANCES))}/){re.escape(instance)}(?![\w-])")
    texts = (
        own_name.sub(rf"\g<1>{name}", re.sub(rf'(?<=port=){port}(?=")', str(free), text))
        for text in configs.files_of(config, instance).values()
    )
    install(name, dict(zip(paths.instance_files(name), texts)))
    systemd.start(paths.engine_unit(name))
    return free


def discard(instance: str) -> None:
    """Uninstall one that has no clients, without waiting for it to finish starting or draining."""
    attempt(["systemctl", "stop", "--no-block", paths.engine_unit(instance)])
    attempt(["systemctl", "kill", "--signal=KILL", paths.engine_unit(instance)])
    uninstall(instance)


def uninstall(instance: str) -> None:
    for unit in units_of(instance):
        systemd.retire(unit)
    # The unit goes last: while it exists, the next run finds the instance and finishes the job.
    for path in reversed(paths.instance_files(instance).values()):
        delete(path)
    systemd.control("daemon-reload")

"""Where everything lives on a host, and what it is called."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from .._contracts.model import ModelName

USER = "cpuserve"
GATEWAY_USER = "cpuserve-gateway"
HOST_GATEWAY, FLEET_GATEWAY = "gateway", "fleet-gateway"
GATEWAYS = (HOST_GATEWAY, FLEET_GATEWAY)
FLOATING_UNIT = "cpuserve-floating-address.service"
HELPERS = ("watchdog", "exporter")

ETC = Path("/etc/cpuserve")
CONFIGS = ETC / "configs"
INSTANCES = ETC / "instances"
STATES = ETC / "states.json"
HISTORY = ETC / "history.json"
LAST_CHANGE = ETC / "last-change.json"
DAMAGED = ETC / "damaged.json"
CAPACITY = ETC / "capacity"
SPEED = ETC / "speed.json"
CASE_RESULTS = ETC / "case-results.json"
UNITS = Path("/etc/systemd/system")
OPT = Path("/opt/cpuserve")
RUNTIMES = OPT / "runtimes"
TOOLS = OPT / "tools"
DATA = Path("/var/lib/cpuserve")
MODELS = DATA / "models"
MAINTENANCE = DATA / "maintenance.json"
DISK_CACHES = DATA / "disk-cache"
USAGE = DATA / "usage"
REFUSALS = DATA / "refusals" / "refusals.json"
CACHES = Path("/var/cache/cpuserve")
IMAGES = Path("/var/lib/containers/storage")
LOGS = Path("/var/log/cpuserve")
RUN = Path("/run/cpuserve")
LOCK = RUN / "lock"
# Names the run that has the lock.
HOLDER = RUN / "holder"
NEEDRESTART_RULE = Path("/etc/needrestart/conf.d/cpuserve.conf")
# Written last, so a folder that has it is whole.
COMPLETE = ".complete"


def service_of(instance: str) -> str:
    """A replica's name is its service's and a number."""
    return instance.rpartition("-")[0]


def temporary(instance: str) -> str:
    """The replica that serves in its place while it restarts."""
    return f"{instance}.temp"


def engine_unit(instance: str) -> str:
    return f"cpuserve-vllm-{instance}.service"


def disk_cache_unit(instance: str) -> str:
    return f"cpuserve-disk-cache-{instance}.service"


def gateway_unit(gateway: str) -> str:
    return f"cpuserve-{gateway}.service"


def reader_of(gateway: str) -> str:
    """The HAProxy process that reads a gateway's large requests. It has a unit and a folder in /run of its own."""
    return f"{gateway}-reader"


def relief_unit(process: str) -> str:
    return f"cpuserve-{process}-relief.service"


def gateway_units(gateway: str) -> list[str]:
    units = [unit(process) for process in (gateway, reader_of(gateway)) for unit in (gateway_unit, relief_unit)]
    return units + [FLOATING_UNIT] * (gateway == FLEET_GATEWAY)


def gateway_sockets(process: str) -> Path:
    return RUN.with_name(f"cpuserve-{process}")


def hold_lease(service: str) -> Path:
    """Says until when the host's gateway is to hold that service's requests, if no replica is serving."""
    return gateway_sockets(HOST_GATEWAY) / f"hold-{service}"


def gateway_start_note(gateway: str) -> Path:
    return RUN / f"{gateway}-started-with"


def helper_unit(helper: str) -> str:
    return f"cpuserve-{helper}.service"


def helper_files(helper: str) -> dict[str, Path]:
    files = {"script": OPT / f"{helper}.py", "unit": UNITS / helper_unit(helper)}
    return {**files, "upgrade": OPT / "upgrade.py"} if helper == "watchdog" else files


def instance_files(instance: str) -> dict[str, Path]:
    """Name in a configuration folder -> where it is installed. A replica lacks those whose text is empty."""
    return {
        f"{instance}.service": UNITS / engine_unit(instance),
        f"{instance}.env": INSTANCES / f"{instance}.env",
        f"{instance}.disk-cache": UNITS / disk_cache_unit(instance),
        f"{instance}.secrets": INSTANCES / f"{instance}.secrets",
    }


def started_with(instance: str) -> Path:
    """At each start, a replica's unit writes here the fingerprint of the files that it was started from."""
    return Path(f"/run/cpuserve-vllm-{instance}/started-with")


def fingerprint(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def model_folder(model: ModelName) -> Path:
    """Where it lies unless the operator has chosen another folder for downloads."""
    if model["source"] == "folder":
        return folder_of(model["name"])
    return MODELS / f"{re.sub('[/:]', '--', model['name'])}@{model['revision']}"


def folder_of(model: str) -> Path:
    """Of a model on the host, which its folder or its GGUF file names."""
    return Path(model).parent if model.lower().endswith(".gguf") else Path(model)


def is_downloaded_model(folder: Path) -> bool:
    """By its name, which ends in the commit that was downloaded."""
    return re.fullmatch(r".+@[0-9a-f]{40}", folder.name) is not None


def own_children(folder: Path) -> list[Path]:
    """What any release has made in one of our four folders. The rest is the operator's, and is never deleted."""
    names = {
        ETC: r"configs|instances|capacity|gateway|current|last_good|previous|\..*\.new"
        r"|(states|history|last-change|damaged|speed|case-results)\.json",
        OPT: r"runtimes|tools|pythons|uploads|wheels|uv-cache|__pycache__|tmp[a-z0-9_]{8}"
        r"|(watchdog|exporter|upgrade)\.py|assumed-interfaces\.json",
        CACHES: r"[a-z]+-[0-9a-f]{12}|.*\d\.\d.*(-[0-9a-f]{8}){2}|(scratch|self-test)-[a-z0-9_]{8}",
        LOGS: r"(hang|failure)-.*\.log",
    }
    return sorted(path for path in folder.glob("*") if re.fullmatch(names[folder], path.name))


def uploads(name: str) -> Path:
    """Where a bundle's files wait until the runtime or overlay of that name is made."""
    return OPT / "uploads" / name

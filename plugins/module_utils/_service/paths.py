"""Where everything lives on a host, and what it is called."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

USER = "cpuserve"
GATEWAY_USER = "cpuserve-gateway"
HOST_GATEWAY, FLEET_GATEWAY = "gateway", "fleet-gateway"
GATEWAYS = (HOST_GATEWAY, FLEET_GATEWAY)
HELPERS = ("watchdog", "exporter")

ETC = Path("/etc/cpuserve")
CONFIGS = ETC / "configs"
INSTANCES = ETC / "instances"
STATES = ETC / "states.json"
LAST_CHANGE = ETC / "last-change.json"
CAPACITY = ETC / "capacity"
UNITS = Path("/etc/systemd/system")
OPT = Path("/opt/cpuserve")
RUNTIMES = OPT / "runtimes"
DATA = Path("/var/lib/cpuserve")
MODELS = DATA / "models"
CACHES = Path("/var/cache/cpuserve")
LOGS = Path("/var/log/cpuserve")
RUN = Path("/run/cpuserve")
LOCK = RUN / "lock"
NEEDRESTART_RULE = Path("/etc/needrestart/conf.d/cpuserve.conf")
# Written last, so a folder that has it is whole.
COMPLETE = ".complete"


def engine_unit(instance: str) -> str:
    return f"cpuserve-vllm-{instance}.service"


def gateway_unit(gateway: str) -> str:
    return f"cpuserve-{gateway}.service"


def gateway_start_note(gateway: str) -> Path:
    return RUN / f"{gateway}-started-with"


def helper_unit(helper: str) -> str:
    return f"cpuserve-{helper}.service"


def helper_files(helper: str) -> dict[str, Path]:
    return {"script": OPT / f"{helper}.py", "unit": UNITS / helper_unit(helper)}


def instance_files(instance: str) -> dict[str, Path]:
    """Name in a configuration folder -> where it is installed."""
    return {
        f"{instance}.service": UNITS / engine_unit(instance),
        f"{instance}.env": INSTANCES / f"{instance}.env",
        f"{instance}.secrets": INSTANCES / f"{instance}.secrets",
    }


def started_with(instance: str) -> Path:
    """Each start leaves the fingerprint of the files that it read here."""
    return Path(f"/run/cpuserve-vllm-{instance}/started-with")


def fingerprint(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def model_folder(model: Mapping[str, Any]) -> Path:
    if model["source"] == "folder":
        return Path(model["name"])
    return MODELS / f"{model['name'].replace('/', '--')}@{model['revision']}"


def is_downloaded_model(folder: Path) -> bool:
    return re.fullmatch(r".+@[0-9a-f]{40}", folder.name) is not None


def bundle_wheels(runtime: str) -> Path:
    return OPT / "wheels" / runtime

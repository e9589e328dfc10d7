"""What must be true of a host before anything on it changes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import Download
from ...module_utils._contracts.host import HostFacts
from ...module_utils._contracts.install import Runtime
from ...module_utils._contracts.model import ModelInfo
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.record import Record
from ...module_utils._contracts.survey import Survey
from ...module_utils._model.formats import OPENVINO
from ...module_utils._service import configs
from ...module_utils._system.execution import CODE_FOLDERS
from .._base.units import GIB, format_size
from .._engines.vllm.runtime import ARM_WHEEL_FLAGS, WHEEL_ARCHES, WHEEL_GLIBC
from .._gateway.checks import system_problems
from .._settings.variables import Install, Variables
from .downloads import missing_bytes
from .installation.addons import Installations, existing_problems

RHEL_WITHOUT_PYTHON = ("9.0", "9.1", "9.2", "9.3")
# The environment with its bytecode, the compiler's packages, and the first compile caches.
RUNTIME_DISK = 5 * GIB
# The largest, with its downloads.
ADDON_DISK = 2 * GIB
Problems = Iterator[tuple[str, str]]


def host_problems(
    facts: HostFacts,
    survey: Survey,
    record: Record,
    installations: Installations,
    models: list[ModelInfo],
    downloads: list[Download],
) -> Problems:
    yield from system_problems(survey)
    yield from _package_problems(survey)
    yield from _execution_problems(survey)
    yield from existing_problems(installations, survey)
    if installations.runtime:
        yield from _runtime_problems(facts, survey, installations.runtime)
    yield from _model_problems(survey, models)
    yield from _disk_problems(survey, record, installations, downloads)
    yield from _instance_problems(survey, record)


def folder_problems(models: Mapping[str, ModelInfo], variables: Variables) -> Problems:
    for service, model in models.items():
        # With arguments of the operator's own, the engine may load files that we do not know as weights.
        if model["source"] == "folder" and not _has_weights(model) and not variables.has_extra_args(service):
            text = f"The folder {model['name']} has no safetensors or PyTorch weights."
            yield "model_invalid", f"{text} Copy them there, beside its config.json."


def missing_packages(services: Mapping[str, Service], install: Install) -> Problems:
    """They are not added unasked, since another installation restarts every service of the host."""
    listed = {
        re.split(r"[^\w.-]", line.strip().lower())[0] for line in (*install.extra_packages, *install.pip_packages)
    }
    for service in services.values() if install.install_source != "existing" else ():
        if missing := " and ".join(sorted(set(service["packages"]) - listed)):
            text = f"{service['model']['name']} needs Python packages that vLLM does not bring."
            yield "missing_package", f"{text} Add {missing} to vllm_extra_packages."


def _has_weights(model: ModelInfo) -> bool:
    """The planner has refused the format already, if the service's engine cannot load it."""
    return model["has_weights"] or model.get("foreign_format") == OPENVINO


def _package_problems(survey: Survey) -> Problems:
    # CentOS Stream 9 has no minor version, and has the package.
    if "python3.12" in survey["missing_packages"] and survey["os_version"] in RHEL_WITHOUT_PYTHON:
        yield "old_os", f"Release {survey['os_version']} of the RHEL family has no python3.12. Upgrade to 9.4 or later."


def _execution_problems(survey: Survey) -> Problems:
    for folder in survey["noexec"]:
        text = f"{folder} is on a file system mounted noexec, and vLLM runs code from there."
        yield "noexec", f"{text} Make the folder, and add this to /etc/fstab: `{folder} {folder} none bind,exec 0 0`."
    # Where an engine has been proven, the site allows it in some way that the survey does not recognise.
    if survey["fapolicyd_blocks"] and not survey["links"][configs.LAST_GOOD]:
        rules = " and ".join(f"`allow perm=any all : dir={folder}/`" for folder in CODE_FOLDERS)
        fix = f"Put the lines {rules} in /etc/fapolicyd/rules.d/25-cpuserve.rules, and restart fapolicyd."
        yield "fapolicyd", f"fapolicyd would block vLLM, which does not come from a package. {fix}"


def _runtime_problems(facts: HostFacts, survey: Survey, runtime: Runtime) -> Problems:
    if runtime["source"] not in ("release", "bundle"):
        return
    fix = "Build vLLM for it, and set vllm_install_source to pip or existing."
    if facts["arch"] not in WHEEL_ARCHES:
        yield "no_wheel", f"There is no vLLM wheel for {facts['arch']}. {fix}"
    lacking = ARM_WHEEL_FLAGS - set(facts.get("cpu_flags") or ARM_WHEEL_FLAGS)
    if facts["arch"] == "aarch64" and lacking:
        yield "unsupported_cpu", f"vLLM's Arm wheel needs {' and '.join(sorted(lacking))}, which this CPU lacks. {fix}"
    if tuple(map(int, (survey["glibc"] or "0").split(".")[:2])) < WHEEL_GLIBC:
        text = f"vLLM's wheel needs glibc 2.34, and the host has {survey['glibc'] or 'none'}."
        yield "old_glibc", f"{text} Upgrade to RHEL 9, Ubuntu 22.04, Debian 12 or later."


def _model_problems(survey: Survey, models: list[ModelInfo]) -> Problems:
    for model in models:
        if model["source"] == "hub" and not _has_weights(model):
            yield "model_invalid", f"{model['name']} has no safetensors or PyTorch weights. Name a model that does."
    names = {model["name"] for model in models}
    for folder in survey["folders"].values():
        if folder.get("problem") and folder["model"]["name"] in names:
            text = f"The service could not load {folder['model']['name']}: {folder['problem']}."
            yield "model_access", f"{text} Open it with chmod o+rX, or move the model to a place such as /srv/models."


def _disk_problems(survey: Survey, record: Record, installations: Installations, downloads: list[Download]) -> Problems:
    runtime, claimed = installations.runtime, _disk_cache_sizes(survey["record"])
    builds = runtime and runtime["source"] != "existing" and runtime["id"] not in survey["runtimes"]
    # What a deployed cache has yet to fill is not counted again: it takes only what the disk can spare.
    caches = {folder: max(0, size - claimed[folder]) for folder, size in _disk_cache_sizes(record).items()}
    needs = {
        **{folder: size for folder, size in caches.items() if size},
        "runtimes": (RUNTIME_DISK if builds else 0) + ADDON_DISK * len(installations.lacking_addons(survey)),
        "models": sum(missing_bytes(survey, download) for download in downloads),
    }
    disks = survey["disks"]
    for device in {disks[use]["device"] for use in needs}:
        sharing = [use for use in needs if disks[use]["device"] == device and needs[use]]
        needed = sum(needs[use] for use in sharing)
        if sharing and needed > disks[sharing[0]]["free"]:
            places = " and ".join(disks[use]["path"] for use in sharing)
            free = format_size(disks[sharing[0]]["free"])
            fix = ", or lower vllm_disk_cache_size" if caches.keys() & sharing else ""
            yield "disk", f"{places} need {format_size(needed)} of disk, and {free} is free. Make room there{fix}."


def _disk_cache_sizes(record: Record | None) -> Counter[str]:
    """By vllm_disk_cache_dir."""
    sizes: Counter[str] = Counter()
    for _service, instance in configs.instances_of(record).values():
        if cache := instance.get("disk_cache"):
            sizes[str(PurePosixPath(cache["folder"]).parent)] += cache["disk_bytes"]
    return sizes


def _instance_problems(survey: Survey, record: Record) -> Problems:
    instances = [instance for _service, instance in configs.instances_of(record).values()]
    shm = survey["disks"]["shm"]
    running = {name for name, found in survey["instances"].items() if found["running"]}
    needed = sum(instance["shared_memory_bytes"] for instance in instances)
    if needed > shm["size"] or (not running and needed > shm["free"]):
        text = f"/dev/shm has {format_size(shm['free'])} free, and vLLM needs {format_size(needed)}."
        yield "shared_memory", f"{text} Remount it larger, or give the container --shm-size."
    foreign = foreign_ports(survey)
    for name, port in configs.ports_of(record).items():
        if port in foreign:
            yield "port_in_use", f"Another process holds port {port}, which is {name}'s. Stop it."


def foreign_ports(survey: Survey) -> set[int]:
    return {listener["port"] for listener in survey["listeners"] if listener["ours"] != paths.USER}

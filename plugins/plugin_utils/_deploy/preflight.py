"""What must be true of a host before anything on it changes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import Download
from ...module_utils._contracts.host import HostFacts
from ...module_utils._contracts.install import Installation
from ...module_utils._contracts.model import ModelInfo
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.record import Record
from ...module_utils._contracts.survey import Survey
from ...module_utils._model.formats import OPENVINO
from ...module_utils._service import configs
from ...module_utils._service.maintenance import hardware_changes
from ...module_utils._system.execution import CODE_FOLDERS
from .._base.units import format_size
from .._gateway.checks import system_problems
from .._settings.variables import Install, Variables
from .downloads import missing_bytes
from .installation.checks import Problems, disk_needs, installation_problems
from .installation.choice import due_installations


def host_problems(
    facts: HostFacts,
    survey: Survey,
    record: Record,
    installations: Mapping[str, Installation],
    install: Install,
    models: list[ModelInfo],
    downloads: list[Download],
) -> Problems:
    yield from system_problems(survey)
    yield from _execution_problems(survey)
    for name, wanted in installations.items():
        yield from installation_problems(wanted, record["uses"][name], install, facts, survey)
    yield from _model_problems(survey, models)
    yield from _disk_problems(survey, record, due_installations(installations.values(), survey), downloads)
    yield from _instance_problems(survey, record)


def return_problems(
    facts: HostFacts, survey: Survey, config: str, record: Record, due: list[Installation], downloads: list[Download]
) -> Problems:
    """For a stored configuration, which is not planned again."""
    if config not in survey["intact"]:
        yield "edited", f"{paths.CONFIGS / config} has been edited. Put the inventory back, and run deploy."
    if changes := "; ".join(hardware_changes(record["plan"], facts)):
        yield "hardware_changed", f"Its hardware has changed since: {changes}. Put the inventory back, and run deploy."
    yield from _disk_problems(survey, record, due, downloads)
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


def _execution_problems(survey: Survey) -> Problems:
    for folder in survey["noexec"]:
        text = f"{folder} is on a file system mounted noexec, and vLLM runs code from there."
        yield "noexec", f"{text} Make the folder, and add this to /etc/fstab: `{folder} {folder} none bind,exec 0 0`."
    # Where an engine has been proven, the site allows it in some way that the survey does not recognise.
    if survey["fapolicyd_blocks"] and not survey["links"][configs.LAST_GOOD]:
        rules = " and ".join(f"`allow perm=any all : dir={folder}/`" for folder in CODE_FOLDERS)
        fix = f"Put the lines {rules} in /etc/fapolicyd/rules.d/25-cpuserve.rules, and restart fapolicyd."
        yield "fapolicyd", f"fapolicyd would block vLLM, which does not come from a package. {fix}"


def _model_problems(survey: Survey, models: list[ModelInfo]) -> Problems:
    for model in models:
        if model["source"] == "hub" and not _has_weights(model):
            yield "model_invalid", f"{model['name']} has no safetensors or PyTorch weights. Name a model that does."
    names = {model["name"] for model in models}
    for folder in survey["folders"].values():
        if folder.get("problem") and folder["model"]["name"] in names:
            text = f"The service could not load {folder['model']['name']}: {folder['problem']}."
            yield "model_access", f"{text} Open it with chmod o+rX, or move the model to a place such as /srv/models."


def _disk_problems(survey: Survey, record: Record, due: list[Installation], downloads: list[Download]) -> Problems:
    claimed = _disk_cache_sizes(survey["record"])
    # What a deployed cache has yet to fill is not counted again: it takes only what the disk can spare.
    caches = {folder: max(0, size - claimed[folder]) for folder, size in _disk_cache_sizes(record).items()}
    needs = {
        **{folder: size for folder, size in caches.items() if size},
        **disk_needs(due, survey),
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

"""Plans a host as the role does, from a made-up survey."""

import tempfile
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._system.platforms import describe_platform
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._bundle.bundle import open_bundle
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.history import commonest_revisions
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.host_plan import HostPlanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.models import ModelFinder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.replanning import Replanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from support.planning import CONVERTED, EIGHT_B, ENCODER, GIB, IN_GGUF, SMALL, host

FOLDERS = {"/srv/small": SMALL, "/srv/encoder": ENCODER, "/srv/encoder2": ENCODER, '/home/a "b" %h $c': SMALL}
FOLDERS |= {"/srv/large": EIGHT_B, "/srv/converted": CONVERTED, "/srv/m.gguf": IN_GGUF}


GLIBC = {"debian-12": "2.36", "debian-13": "2.41", "ubuntu-22.04": "2.35", "ubuntu-24.04": "2.39"}
GLIBC |= {"rhel-9": "2.34", "rhel-10": "2.39"}
DIGEST = "sha256:" + "0123456789abcdef" * 4
# With its digest, so that no registry is asked.
IMAGE = f"registry.example.com/team/vllm:v1@{DIGEST}"


def disk(path, free):
    return {"path": path, "device": path, "free": free, "size": free}


def survey(system="debian-13", **changes):
    """A bare host."""
    as_folder = {"source": "folder", "revision": None, "has_weights": True}
    folders = {path: {"model": model | as_folder | {"name": path}} for path, model in FOLDERS.items()}
    return {
        "platform": describe_platform(system),
        "os_version": system.partition("-")[2],
        "glibc": GLIBC[system],
        "noexec": [],
        "fapolicyd_blocks": False,
        "systemd": True,
        "disks": {
            name: disk(f"/{name}", 50 * GIB)
            for name in ("runtimes", "images", "models", "shm", "/var/lib/cpuserve/disk-cache")
        },
        "folders": folders,
        "links": dict.fromkeys(("current", "last_good", "previous")),
        "gateways": {"gateway": None, "fleet-gateway": None},
        **{key: [] for key in ("missing_packages", "users", "listeners", "runtimes", "intact", "routed")},
        "serving": {"offered": {}, "healthy": []},
        "gateway_ca": "",
        "addresses": [{"interface": "eth0", "address": "192.0.2.10", "prefix": 24}],
        **dict.fromkeys(("has_peer_key", "is_busy"), False),
        "missing_floating_packages": [],
        "revoked": {"gateway": {}, "fleet-gateway": {}},
        "own_certificates": {"gateway": "", "fleet-gateway": ""},
        "checksums": {},
        "memory_bytes": 4 * GIB,
        **{key: {} for key in ("models", "states", "instances", "damaged", "records")},
        "history": [],
        "record": None,
        "existing_problems": {"vllm": None},
    } | changes


def deploy(found=None, facts=None, fleet=(), cache=None, only_looking=False, **given):
    """With ``rollback_to``, it plans that playbook."""
    variables, found = read_variables({"model": "/srv/small", **given}), found or survey()
    with tempfile.TemporaryDirectory() as folder:
        run = RunCache(cache or folder)
        opened = open_bundle(Path(given["bundle"]), run) if given.get("bundle") else None
        finder = ModelFinder(variables.install, found, commonest_revisions(other["record"] for other in fleet), run)
        planner = HostPlanner(variables, facts or host(), Catalogue(), finder, opened)
        if change := given.get("rollback_to"):
            return planner.for_return(found, change, [event["name"] for event in found["history"]])
        return planner.for_deployment(found, only_looking)


def replanner(facts=None, then=None, **given):
    """For a host that was deployed with ``given``, and whose inventory has ``then`` laid over that."""
    variables = read_variables({"model": "/srv/small", **given, **(then or {})})
    return Replanner(variables, facts or host(), Catalogue(), after(deploy(facts=facts, **given)))


def after(result, system="debian-13"):
    """The survey of a host on which that deployment has run."""
    configuration = result["stage"]["configuration"]
    services = configuration["record"]["plan"]["services"]
    offered = {name: result["states"][own] for own in services for name in services[own]["served_names"]}
    return survey(
        system,
        serving={"offered": offered, "healthy": [name for name in offered if offered[name] == "present"]},
        record=configuration["record"],
        links={"current": configuration["id"], "last_good": configuration["id"], "previous": None},
        states=result["states"],
        gateways={"gateway": {"listener": result["listener"]}, "fleet-gateway": None},
        instances={
            name: {
                "running": fingerprint,
                "files": {file: text for file, text in configuration["files"].items() if file.startswith(name)},
            }
            for name, fingerprint in configuration["record"]["fingerprints"].items()
        },
    )

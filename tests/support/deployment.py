"""Plans a host as the role does, from a made-up survey."""

import tempfile

from ansible_collections.cpuserve.llm.plugins.module_utils._system.platforms import describe_platform
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.history import commonest_revisions
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.host_plan import HostPlanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.models import ModelFinder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.replanning import Replanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from support.planning import CONVERTED, EIGHT_B, ENCODER, GIB, SMALL, host

FOLDERS = {"/srv/small": SMALL, "/srv/encoder": ENCODER, "/srv/encoder2": ENCODER, '/home/a "b" %h $c': SMALL}
FOLDERS |= {"/srv/large": EIGHT_B, "/srv/converted": CONVERTED}


def disk(path, free):
    return {"path": path, "device": path, "free": free, "size": free}


def survey(**changes):
    """A bare Debian 12 host."""
    as_folder = {"source": "folder", "revision": None, "has_weights": True}
    folders = {path: {"model": model | as_folder | {"name": path}} for path, model in FOLDERS.items()}
    return {
        "platform": describe_platform("debian-12"),
        "os_version": "12",
        "glibc": "2.36",
        "noexec": [],
        "fapolicyd_blocks": False,
        "systemd": True,
        "disks": {
            name: disk(f"/{name}", 50 * GIB) for name in ("runtimes", "models", "shm", "/var/lib/cpuserve/disk-cache")
        },
        "folders": folders,
        "links": dict.fromkeys(("current", "last_good", "previous")),
        "gateways": {"gateway": None, "fleet-gateway": None},
        **{key: [] for key in ("missing_packages", "users", "listeners", "runtimes", "intact", "routed")},
        "serving": {"offered": {}, "healthy": []},
        "gateway_ca": "",
        "memory_bytes": 4 * GIB,
        **{key: {} for key in ("models", "states", "instances", "damaged")},
        "record": None,
        "existing_problems": {"vllm": None},
    } | changes


def deploy(found=None, facts=None, fleet=(), cache=None, only_looking=False, **given):
    variables, found = read_variables({"model": "/srv/small", **given}), found or survey()
    with tempfile.TemporaryDirectory() as folder:
        finder = ModelFinder(
            variables.install, found, commonest_revisions(other["record"] for other in fleet), RunCache(cache or folder)
        )
        return HostPlanner(variables, facts or host(), Catalogue(), finder, None).for_deployment(found, only_looking)


def replanner(facts=None, then=None, **given):
    """For a host that was deployed with ``given``, and whose inventory has ``then`` laid over that."""
    variables = read_variables({"model": "/srv/small", **given, **(then or {})})
    return Replanner(variables, facts or host(), Catalogue(), after(deploy(facts=facts, **given)))


def after(result):
    """The survey of a host on which that deployment has run."""
    configuration = result["stage"]["configuration"]
    services = configuration["record"]["plan"]["services"]
    offered = {name: result["states"][own] for own in services for name in services[own]["served_names"]}
    return survey(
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

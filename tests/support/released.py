"""The working tree's own readers, pointed at a release's samples. A ``release`` is the folder that has them.

The readers that several of those tests need are here, so that moving a module means editing one file.
"""

import json
import os
import shutil
import subprocess
from functools import cache

import pytest
import trustme
import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.record import Record
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.files import read_state
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.serving import host_serving
from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.module_utils._load.capacity import basis, read_capacity
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs, instances, usage
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._bundle.bundle import open_bundle
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.installation.choice import InstallationFinder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.rollback import describe_rollback, newest_change
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._monitoring import folder as monitoring
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.runbook import runbook_page
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.files.tuning_file import load_tuning, tuning_text
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from lab import BUILD, ROOT
from lab.benches import API_KEY
from lab.released import SAMPLES
from lab.samples import GATEWAY, HOST
from support import deployment
from support.fake_host import Engine, FakeHost
from support.gateways import certifier
from support.typed import as_typed

ADDRESS = "192.0.2.1"
# The bench's inventory had a Hub. Here nothing may ask one.
NO_HUB = {"HF_ENDPOINT": "http://127.0.0.1:1"}
RELEASES = sorted(SAMPLES.parent.iterdir())
# Keys that a release stored, and that no longer mean anything or are read under another name.
DROPPED = {"held_back", "addon"}
FIRST, LAST = SAMPLES.with_name("2685f54"), SAMPLES


def sample(release, path):
    return json.loads((release / path).read_text())


def stored(release, path, host=HOST):
    """A file in that host's /etc/cpuserve."""
    return release / "hosts" / host / "etc/cpuserve" / path


def stored_json(release, path, host=HOST):
    return json.loads(stored(release, path, host).read_text())


def inventory_of(release, host):
    """With the version of vLLM that was the default then."""
    version = sample(release, "controller/bundle/manifest.json")["version"]
    return {"vllm_version": version} | sample(release, "variables.json")[host]


def lost(old, new, path=""):
    """The places in ``old`` that ``new`` lacks, or where it has another value. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}.{key}" for key in old if key not in new and key not in DROPPED]
        return missing + [place for key in old if key in new for place in lost(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for at, pair in enumerate(zip(old, new, strict=True)) for place in lost(*pair, f"{path}[{at}]")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]


def play(folder, *arguments):
    env = os.environ | {"ANSIBLE_COLLECTIONS_PATH": str(BUILD / "collections"), "ANSIBLE_PIPELINING": "1"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["ansible-playbook", *arguments], cwd=folder, env=env, text=True, **streams)
    assert done.returncode == 0, done.stdout


@cache
def variables(release):
    """The sample host's, as the role hands them on, with secrets in place of those that were left out."""
    issued = trustme.CA().issue_cert(HOST)
    given = yaml.safe_load((ROOT / "roles/vllm/defaults/main.yml").read_text()) | inventory_of(release, HOST)
    return {name.removeprefix("vllm_"): value for name, value in given.items()} | {
        "api_keys": {"app": API_KEY},
        "tls_certificate": issued.cert_chain_pems[0].bytes().decode(),
        "tls_key": issued.private_key_pem.bytes().decode(),
        "download_env": NO_HUB,
    }


class ChatHost(FakeHost):
    """The sample's model is proved with a chat request."""

    def _http(self, endpoint, path):
        status, text = super()._http(endpoint, path)
        return status, text.replace('"text": "Paris"', '"message": {"content": "Paris"}')


def boot(release, root, monkeypatch, name=HOST):
    """A fake host with a copy of the sample's files, whose engines run."""
    shutil.copytree(release / "hosts" / name, root, symlinks=True)
    host = ChatHost(root).take_over(monkeypatch)
    for instance in instances.installed_instances():
        host.engines[instance] = Engine((paths.UNITS / paths.engine_unit(instance)).read_text(), 0, "released")
        host.enabled.add(instance)
        host.routed.append(instance)
        host.ports[instance] = host.engines[instance].port
    return host


def survey(release, root, name=HOST):
    """What is stored comes through the host's own readers. Disks, packages and the like are made up."""
    with pytest.MonkeyPatch.context() as patch:
        boot(release, root, patch, name)
        links = {link: configs.linked(link) for link in configs.LINKS}
        named = set(filter(None, links.values()))
        return deployment.survey(
            links=links,
            record=configs.record_of(links["current"]),
            records={config: configs.record_of(config) for config in named},
            intact=sorted(filter(configs.is_intact, named)),
            last_change=configs.read_last_change(),
            states=configs.read_states(),
            runtimes=[marker.parent.name for marker in paths.RUNTIMES.glob(f"*/{paths.COMPLETE}")],
            instances={instance: instances.observe(instance) for instance in instances.installed_instances()},
            serving=host_serving(configs.record_of(links["current"]), configs.read_states()),
            gateways={kind: read_state(kind) for kind in (paths.HOST_GATEWAY, paths.FLEET_GATEWAY)},
        )


def deploy(release, found, facts=None, **changes):
    facts = facts or sample(release, "controller/plan.json")["hosts"][HOST]["facts"]
    return deployment.deploy(found, facts, **variables(release) | changes)


def rollback(release, found):
    return describe_rollback(found, read_variables(variables(release)), newest_change([found]))


def as_record(record):
    """Less the keys that today's type does not name. Model metadata is completed only by the planner."""
    return as_typed(record | {"models": {}}, Record) | {"models": record["models"]}


def rewritten_tuning(release):
    """As the next run of tune would leave the file."""
    return tuning_text(load_tuning(release / "controller/tuning.yml"), [])


def bundle(release, cache_folder, name="bundle"):
    return open_bundle(release / "controller" / name, RunCache(cache_folder))


def installation_from(release, opened, platform):
    install = read_variables(variables(release) | {"install_source": "bundle", "bundle": str(opened.root)}).install
    system, _, arch = platform.rpartition("-")
    service = deployment.deploy()["plan"]["services"]["default"]
    return InstallationFinder(install, deployment.survey(system), arch, None, opened).find(service)


def capacity(release, root):
    """The host's record, and what a record would have to say to be current."""
    with pytest.MonkeyPatch.context() as patch:
        boot(release, root, patch)
        return read_capacity("default"), basis(configs.record_of(configs.linked("current")), "default")


def capacity_page(found, record):
    return runbook_page(HOST, "default", found["record"], found["gateways"][paths.HOST_GATEWAY]["listener"], record)


def host_gateway_files(release, found):
    """As a rollback renders them: from the record and gateway.json, with no variable."""
    return host_gateway(rollback(release, found | {"last_change": None}) | {"address": ADDRESS}, {}).files()


def fleet_gateway_files(found):
    """As a run that reached none of its hosts renders them: from gateway.json alone."""
    state = found["gateways"][paths.FLEET_GATEWAY]
    return fleet_gateway(
        certifier(GATEWAY, ADDRESS), found, FleetRun(state["hosts"], set(state["members"]), {})
    ).files()


def monitoring_files(found):
    return monitoring.shared_files() | monitoring.host_files(HOST, ADDRESS, found)


def usage_page(release):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(usage, "RECORD", stored(release, "current/record.json"))
        patch.setattr(subprocess, "run", lambda command, **_options: subprocess.CompletedProcess(command, 0, "0\n"))
        return usage.metrics_page()


def facts_once_measured(release):
    """This machine's, as if it had the sample's speed.json."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "SPEED", stored(release, "speed.json"))
        return {"host_facts": {"ansible_facts": {"cpuserve_host": read_host()}}}


def unit_names(found):
    gateways = (unit for gateway in paths.GATEWAYS for unit in paths.gateway_units(gateway))
    return [*map(paths.engine_unit, found["record"]["fingerprints"]), *gateways, *map(paths.helper_unit, paths.HELPERS)]

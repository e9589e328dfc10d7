"""The formats and keys that the first release did not have open whole, and are used as they were meant."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._host.measured import read_measured
from ansible_collections.cpuserve.llm.plugins.module_utils._host.tree import Tree
from ansible_collections.cpuserve.llm.plugins.module_utils._install import damage
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs
from ansible_collections.cpuserve.llm.plugins.module_utils._service.models import models_in
from ansible_collections.cpuserve.llm.plugins.module_utils._service.prune import prune
from ansible_collections.cpuserve.llm.plugins.module_utils._system import firewall, names
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.speed import predictor_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from lab import ROOT
from lab.samples import ADDONS_HOST, GATEWAY, HOST, TEAM
from support import planning, released
from support.released import lost, sample, stored, stored_json


@pytest.fixture(params=[folder for folder in released.RELEASES if folder != released.FIRST], ids=lambda one: one.name)
def release(request):
    return request.param


@pytest.fixture
def host(release, tmp_path, monkeypatch):
    return released.boot(release, tmp_path / "host", monkeypatch, ADDONS_HOST)


@pytest.fixture
def addons(release, tmp_path):
    """The survey of the host with adapters, a draft model, the disk tier and the other engines."""
    return released.survey(release, tmp_path / "addons", ADDONS_HOST)


def test_a_record_with_add_ons_is_read_whole(release, addons):
    record = addons["record"]
    assert lost(stored_json(release, "current/record.json", ADDONS_HOST), released.as_record(record)) == []
    assert addons["intact"] == [addons["links"]["current"]]
    assert {service["engine"] for service in record["plan"]["services"].values()} == {"vllm", "sglang", "ovms"}
    assert {model["name"] for _folder, model in models_in(record)} >= {"lab/tiny", "lab/draft", "lab/adapter"}


def test_services_with_add_ons_are_kept_as_they_are_beside_a_new_one(release, addons):
    facts = planning.host(cores=32)
    new = {"second": {"model": "/srv/small", "served_names": ["second"], "replicas": 1}}
    result = released.deploy(release, addons, facts, services=new)
    before, after = addons["record"], result["stage"]["configuration"]["record"]
    assert {Path(file).stem for file in result["stage"]["configuration"]["files"]} == {"second-0"}
    assert lost(before["plan"]["services"], after["plan"]["services"]) == []
    assert [
        key for key in ("models", "drafts", "adapters", "uses", "fingerprints") if lost(before[key], after[key])
    ] == []


def test_an_add_on_is_read_as_an_overlay(release, addons):
    before = stored_json(release, "current/record.json", ADDONS_HOST)["uses"]
    wanted = {name: own["addon"] for name, own in before.items() if "addon" in own}
    assert {name: addons["record"]["uses"][name]["overlay"] for name in wanted} == wanted != {}


def test_pruning_keeps_the_add_ons_that_a_record_names(release, host):
    uses = stored_json(release, "current/record.json", ADDONS_HOST)["uses"].values()
    needed = {one[key] for one in uses for key in ("runtime", "addon") if key in one}
    for name in (*needed, "unused"):
        (paths.RUNTIMES / name).mkdir(parents=True, exist_ok=True)
    prune()
    assert ({path.name for path in paths.RUNTIMES.iterdir()}, len(needed)) == (needed, 4)
    assert configs.disk_caches_of(configs.linked("current")) == {Path("/var/lib/cpuserve/disk-cache/cpuserve-cached-0")}


def test_a_bundle_gives_its_add_ons_adapter_and_draft(release, tmp_path):
    manifest = sample(release, "controller/addons-bundle/manifest.json")
    bundle = released.bundle(release, tmp_path, "addons-bundle")
    ((platform, entry),) = manifest["platforms"].items()
    overlays = [find_engine("vllm").overlay(True, "auto"), find_engine("sglang").overlay(False, "auto")]
    given = {overlay["key"]: bundle.addon_wheels(platform, overlay) for overlay in overlays}
    assert given == {key: addon["wheels"] for key, addon in entry["addons"].items()}
    assert bundle.adapter("lab/adapter", None) == manifest["adapters"][0]["model"]
    assert bundle.model("lab/draft", None) in [one["model"] for one in manifest["models"]]


@pytest.mark.parametrize(("name", "basis"), [(HOST, "benchmark"), (ADDONS_HOST, "calibration")])
def test_a_measured_speed_is_the_basis_of_predictions(release, tmp_path, name, basis):
    measured = read_measured(Tree(str(release / "hosts" / name)))
    assert measured == stored_json(release, "speed.json", name)
    if name == HOST:
        facts = sample(release, "controller/plan.json")["hosts"][HOST]["facts"]
    else:
        facts = sample(release, "controller/addons-facts.json")
    record = released.survey(release, tmp_path / "host", name)["record"]
    assert predictor_of(record, "default", facts | {"measured_speed": measured}).basis == basis


def test_names_are_still_followed_while_dns_is_down(release, monkeypatch):
    monkeypatch.setattr(names, "_addresses", lambda _name: [])
    earlier = stored(release, "fleet-gateway/names.json", ADDONS_HOST).read_text()
    config, findings = names.follow_names("  server one one.example:8000\n  server two two:8000\n", earlier)
    assert (["resolvers dns" in line for line in config.splitlines()[:2]], findings) == ([True, False], earlier)


def test_the_ports_that_were_opened_are_closed(host):
    (diff,) = firewall.set_ports(paths.HOST_GATEWAY, [], check_mode=True)["diff"]
    closed = ["firewalld public 8000/tcp", "firewalld public 8000/tcp permanent", "ufw 8000/tcp"]
    assert diff["prepared"].splitlines() == [f"close: {opening}" for opening in closed]


def test_a_file_that_was_found_damaged_still_is(release, host):
    (path,) = stored_json(release, "damaged.json", ADDONS_HOST)["files"]
    assert (damage.is_damaged(Path(path)), damage.is_damaged(Path(path).with_name("config.json"))) == (True, False)


def test_the_disk_tiers_files_are_hits(release, tmp_path):
    folder = shutil.copytree(release / "disk-tier", tmp_path / "tier")
    store = runpy.run_path(ROOT / "packages/cpuserve-vllm/src/cpuserve_vllm/disk/store.py")["DiskStore"](
        folder, 1 << 20
    )
    into = bytearray(len(b"keys and values"))
    assert (store.get("a key", memoryview(into)), into) == (True, b"keys and values")


@pytest.mark.parametrize(("name", "kind"), [(HOST, "gateway"), (GATEWAY, "fleet-gateway")])
def test_a_team_keeps_its_rules_in_a_rebuilt_gateway(release, found, found_on_gateway, name, kind):
    def rules(config):
        # The rule's message states the limit. How HAProxy counts toward it is no part of what was stored.
        lines = [line.partition("sc1_gpc0_rate")[0] for line in config.splitlines()]
        return [line for line in lines if "reports" in line and re.match(r" +http-request (return|set-var)", line)]

    own = (
        released.host_gateway_files(release, found) if name == HOST else released.fleet_gateway_files(found_on_gateway)
    )
    assert (found if name == HOST else found_on_gateway)["gateways"][kind]["listener"]["teams"] == {"reports": TEAM}
    then = rules(stored(release, f"{kind}/haproxy.cfg", name).read_text())
    assert [rule for rule in rules(own["haproxy.cfg"]) if rule in then] == then != []
    assert own["at-once.map"] == "reports 1\n"

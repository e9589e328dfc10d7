"""Every YAML block in the docs is planned or run, here or in the test that TESTED_ELSEWHERE names."""

import re
from dataclasses import replace

import pytest
import trustme
import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._model.adapter import describe_adapter
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.history import commonest_revisions
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.host_plan import HostPlanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.models import ModelFinder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import outcome_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.files.cases_file import read_cases
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from lab import ROOT, reference, shapes
from lab.models import write_adapter
from support.certificates import pair
from support.deployment import DIGEST, IMAGE, disk, survey
from support.docs import PAGES, yaml_blocks
from support.gateways import certifier, gateway
from support.planning import EIGHT_B, host, plan_host
from support.plays import run_plays

# A page and its block's first key -> the file that reads the block from that page, and runs it.
TESTED_ELSEWHERE = {
    ("installation.md", "name"): "tests/unit/collection/test_playbooks.py",
    ("planning.md", "cpuserve.llm.host_facts"): "tests/unit/collection/test_playbooks.py",
    ("monitoring.md", "rule_files"): "tests/support/prometheus.py",
    ("teams.md", "model_list"): "extensions/molecule/company/tests/test_company.py",
}
# The models of the examples are stood in for by the made-up folders of support.deployment.
MODEL_OF_ENGINE = {"ovms": "/srv/converted", "llamacpp": "/srv/m.gguf"}
FLEET_GATEWAYS_OWN = reference.options("vllm_gateway").keys()
ADDRESS = "llm-1.example.com"


def first_key(block):
    return next(iter(block[0] if isinstance(block, list) else block))


def kind_of(page, block):
    if (page.name, first_key(block)) in TESTED_ELSEWHERE:
        return "elsewhere"
    if isinstance(block, list):
        return "plays" if all("roles" in item for item in block) else None
    if "vllm" in block:
        return "inventory"
    if all(key.startswith("vllm_") for key in block):
        return "variables"
    return next((kind for kind in ("workloads", "cases") if kind in block), None)


BLOCKS = [(page, block) for page in PAGES for block in yaml_blocks(page)]


def each(kind):
    found = [pytest.param(b, id=f"{page.stem}-{first_key(b)}") for page, b in BLOCKS if kind_of(page, b) == kind]
    assert found, f"No page has a block of the kind {kind}"
    return pytest.mark.parametrize("block", found)


def test_no_block_is_left_untested():
    assert [(page.name, first_key(block)) for page, block in BLOCKS if not kind_of(page, block)] == []
    elsewhere = [(page.name, first_key(block)) for page, block in BLOCKS if kind_of(page, block) == "elsewhere"]
    assert sorted(elsewhere) == sorted(TESTED_ELSEWHERE)
    for (name, _key), test in TESTED_ELSEWHERE.items():
        assert f"docs/{name}" in (ROOT / test).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_variable_hides_in_a_block_of_another_language(page):
    for language, body in re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.S | re.M):
        assert language == "yaml" or not (language == "yml" or re.search(r"^ *vllm(_\w+)?:", body, re.M)), body


def with_stand_ins(variables):
    """Supplies what the reader would: models, an image's digest, and the files that are looked up."""
    given = {name.removeprefix("vllm_"): value for name, value in variables.items() if name.startswith("vllm_")}
    given["model"] = MODEL_OF_ENGINE.get(given.get("engine"), "/srv/small")
    given["services"] = {
        name: own | ({"model": "/srv/large" if "traffic_share" in own else "/srv/encoder"} if "model" in own else {})
        for name, own in given.get("services", {}).items()
    }
    if "image" in given:
        given["image"] = f"{given['image']}@{DIGEST}"
    elif given.get("install_source") == "image":
        given["image"] = IMAGE
    if "tls_certificate" in given:
        authority = trustme.CA()
        given |= pair(authority, ADDRESS) | {"gateway_ca": authority.cert_pem.bytes().decode()}
    assert "lookup(" not in str(given)
    return given


def plan_one_host(variables, folder):
    given = with_stand_ins(variables)
    found = survey("ubuntu-24.04", disks=survey()["disks"] | {"/srv/kv-cache": disk("/srv", 1 << 40)})
    if "adapters" in given:
        adapter = describe_adapter(Folder(str(write_adapter(folder, shapes.SMALL, rank=1))))
        given["adapters"] = dict.fromkeys(given["adapters"], str(folder))
        found["adapter_folders"] = {str(folder): {"adapter": adapter}}
    facts, read = given.pop("host_facts", None), read_variables(given)
    read = replace(read, gateway=certifier(ADDRESS).completed("gateway", read.gateway, ""))
    finder = ModelFinder(read.install, found, commonest_revisions([]), RunCache(folder))
    planner = HostPlanner(read, facts or host(), Catalogue(), finder, None)
    planned = planner.from_saved_facts() if facts else planner.for_deployment(found)
    assert (planned["change"], bool(planned["plan"]["services"])) == ("unknown" if facts else "new", True)
    return planned | {"address": ADDRESS}


def plan_fleet_gateway(variables, hosts):
    given = with_stand_ins(variables)
    settings = {name.removeprefix("gateway_"): value for name, value in given.items() if name.startswith("gateway_")}
    settings |= {name: given[name] for name in ("api_keys", "tls_certificate", "tls_key") if name in given}
    members = {name: outcome_of(name, planned)["member"] for name, planned in hosts.items()}
    found = survey(addresses=[{"interface": "eth0", "address": "10.0.0.10", "prefix": 24}])
    assert [len(pool.servers) for pool in gateway(members, found, **settings).pools] == [len(hosts)]


@each("variables")
def test_variables_are_planned(block, tmp_path):
    if block.keys() & FLEET_GATEWAYS_OWN:
        # These examples add to a fleet that is open to the network.
        opened = {"vllm_bind_address": "0.0.0.0", "vllm_api_keys": {"app": "key-1"}, "vllm_allow_plain_http": True}
        plan_fleet_gateway(opened | block, {"llm-1": plan_one_host(opened | block, tmp_path)})
    else:
        plan_one_host(block, tmp_path)


@each("inventory")
def test_every_host_of_an_inventory_is_planned(block, tmp_path):
    def hosts_of(name):
        group = block.get(name, {})
        shared = block.get("all", {}).get("vars", {}) | group.get("vars", {})
        return {host: shared | (own or {}) for host, own in group.get("hosts", {}).items()}

    assert block.keys() <= {"all", "vllm", "vllm_gateway"}
    assert {"vllm_model" in variables for variables in hosts_of("vllm").values()} == {True}
    planned = {name: plan_one_host(variables, tmp_path) for name, variables in hosts_of("vllm").items()}
    for variables in hosts_of("vllm_gateway").values():
        plan_fleet_gateway(variables, planned)


@each("workloads")
def test_each_workload_is_planned_in_each_caching_mode(block):
    for workload in block["workloads"]:
        for mode in (None, *block.get("caching_modes", {})):
            request = {"host": host(), "model": EIGHT_B, "workload": workload, "caching_mode": mode}
            assert plan_host(request, Catalogue().extended(block, "")).services["default"].instances


@each("cases")
def test_a_file_of_cases_is_read_whole(block, tmp_path):
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(block))
    read = read_cases(tmp_path / "cases.yml")["cases"]
    assert [case["name"] for case in read] == [case["name"] for case in block["cases"]]


@each("plays")
def test_ansible_finds_the_tasks_of_each_role(block, tmp_path):
    status, output = run_plays(tmp_path, *block, options=["--list-tasks"])
    assert status == 0, output
    assert [role for play in block for role in play["roles"] if f"{role} : " not in output] == []

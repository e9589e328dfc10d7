"""The examples in the docs work, and what the docs name exists."""

import re

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.table import fleet_table
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from lab import ROOT, reference
from support.deployment import deploy
from support.docs import PAGES, yaml_blocks
from support.planning import EIGHT_B, host, plan, plan_host

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
VARIABLES = {name for role in reference.ROLES for name in reference.options(role)}
GROUPS_AND_STATS = {"vllm_hosts", "vllm_plan", "vllm_status", *reference.ROLES}
EXAMPLES = [
    block for page in PAGES for block in yaml_blocks(page) if all(str(key).startswith("vllm_") for key in block)
]


@every_page
def test_names_exist(page):
    text = page.read_text()
    assert set(re.findall(r"\bvllm_[a-z0-9_]+", text)) <= VARIABLES | GROUPS_AND_STATS | {"vllm_args"}
    playbooks = {path.stem for path in (ROOT / "playbooks").iterdir()}
    assert set(re.findall(r"cpuserve\.llm\.([a-z_]+)", text)) <= playbooks | set(reference.MODULES)
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert set(re.findall(r"(?:`|\$ )make ([a-z-]+)", text)) <= targets


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: next(iter(example)))
def test_each_example_of_variables_is_planned(example):
    # Certificates come from the reader's own files, and the Hub's models are stood in for by folders.
    given = {name.removeprefix("vllm_"): value for name, value in example.items() if "lookup(" not in str(value)}
    given["model"] = "/srv/small"
    for service in given.get("services", {}).values():
        service |= {"model": "/srv/encoder"} if "model" in service else {}
    assert deploy(facts=given.pop("host_facts", None), **given)["change"] == "new"


def test_the_example_workload_has_the_stated_length():
    catalogue = Catalogue().extended(yaml_blocks(ROOT / "docs/workloads.md")[0], "")
    planned = plan_host(
        {"host": host(), "model": EIGHT_B, "workload": "support", "caching_mode": "baseline"}, catalogue
    )
    assert planned.services["default"].request_tokens == 2528


def test_the_readmes_table_is_what_plan_prints():
    machines = {
        "edge-1": host(31, 8, "avx2"),
        "rack-7": host(251, 64, nodes=2),
        "arm-3": host(124, 64, "sve", native_bf16=True),
        "old-2": host(isa="none"),
    }
    hosts = {}
    for name, machine in machines.items():
        try:
            hosts[name] = {"plan": plan(machine, workload="rag"), "change": "unknown"}
        except Refusal as refusal:
            hosts[name] = {"refusal": refusal.as_dict()}
    assert fleet_table(hosts) in (ROOT / "README.md").read_text()

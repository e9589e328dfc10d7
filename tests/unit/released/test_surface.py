"""Nothing that a release offered its users is taken away unannounced. Additions pass."""

import json
import shutil

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from lab import ROOT, models, shapes, surface
from lab.mirror import serving
from support import gateways, planning, released
from support.released import lost, sample

PROMISED = {line for folder in released.RELEASES for line in (folder / "surface.txt").read_text().splitlines()}
# Promises that are broken on purpose -> the name under which the changelog tells users so.
WITHDRAWN = {
    "module plan option tool_parser defaults to null": "vllm_tool_parser",
    "role vllm sets vllm_tool_parser to null": "vllm_tool_parser",
    "role vllm variable vllm_tool_parser defaults to null": "vllm_tool_parser",
    "module plan returns plan.services.default.held_back": "held_back",
    'role vllm sets vllm_install_source to "release"': "vllm_install_source",
    'role vllm variable vllm_install_source defaults to "release"': "vllm_install_source",
    'role vllm sets vllm_metrics_bind_address to "0.0.0.0"': "vllm_metrics_bind_address",
    'role vllm variable vllm_metrics_bind_address defaults to "0.0.0.0"': "vllm_metrics_bind_address",
}


@pytest.fixture(scope="module")
def release():
    return released.LAST


@pytest.fixture(scope="module")
def results(release, tmp_path_factory):
    """Of the public modules. The plan is made from the release's facts and metadata, so it is the same anywhere."""
    folder, saved = tmp_path_factory.mktemp("modules"), sample(release, "modules.json")
    models.publish(folder, "lab/tiny")
    with serving(folder) as mirror:
        variables = {
            "results_file": str(folder / "results.json"),
            "vllm_download_env": {"HF_ENDPOINT": mirror.url},
            "saved_facts": saved["host_facts"]["ansible_facts"]["cpuserve_host"],
            "saved_model": saved["model_info"]["model"],
        }
        released.play(folder, surface.PUBLIC_MODULES, "-e", json.dumps(variables))
    return json.loads((folder / "results.json").read_text())


def routes_of_pooling_models():
    """The release let these through for any model, and an engine without them answered 404, as a gateway now does."""
    classifier = planning.model(shapes.ENCODER, "lab/classifier", architectures=["BertForSequenceClassification"])
    plan = planning.plan(services={"embed": {"model": planning.ENCODER}, "classify": {"model": classifier}})
    listener = GatewaySettings(**gateways.OPEN).listener()
    planned = {"plan": plan, "states": {}, "listener": listener, "address": "h", "keeps_gateway": False}
    for built in (host_gateway(planned, gateways.OPEN), gateways.gateway({"h": member_of("h", "h", listener, plan)})):
        yield from surface.routes(built.name, built.files()["haproxy.cfg"])


@pytest.fixture
def produced(release, results, found, found_on_gateway):
    return {
        *routes_of_pooling_models(),
        *surface.returned(results),
        *surface.returned(released.facts_once_measured(release)),
        *surface.routes("gateway", released.host_gateway_files(release, found)["haproxy.cfg"]),
        *surface.routes("fleet-gateway", released.fleet_gateway_files(found_on_gateway)["haproxy.cfg"]),
        *surface.metrics(released.usage_page(release)),
        *surface.monitoring(released.monitoring_files(found)),
        *surface.units(released.unit_names(found)),
    }


def test_every_promise_of_the_release_is_kept(produced):
    broken = PROMISED - produced - set(surface.declared(ROOT))
    by_mistake = sorted(broken - WITHDRAWN.keys())
    assert not by_mistake, "\n".join(["Users may rely on these, which no longer hold:", *by_mistake])
    assert WITHDRAWN.keys() - broken == set()


def test_the_changelog_names_each_promise_that_is_withdrawn():
    newest = (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1]
    assert [name for name in WITHDRAWN.values() if f"`{name}" not in newest] == []


def test_the_releases_facts_and_metadata_give_the_engines_that_they_gave(release, results):
    before, now = (one["plan"]["plan"]["services"]["default"] for one in (sample(release, "modules.json"), results))
    assert lost(before["instances"], now["instances"]) == []


def test_a_removal_is_noticed_and_an_addition_is_not(tmp_path, produced):
    for part in ("playbooks", "roles", "plugins/modules"):
        shutil.copytree(ROOT / part, tmp_path / part)
    (tmp_path / "playbooks/restart.yml").rename(tmp_path / "playbooks/reboot.yml")
    for file, old, new in (
        ("roles/vllm/defaults/main.yml", "vllm_port: 8000", "vllm_port: 8080\nvllm_added: 1"),
        ("roles/vllm/meta/argument_specs.yml", "vllm_cores:", "vllm_cpus:"),
        ("plugins/modules/plan.py", "[throughput, latency]", "[throughput, thrift]"),
        ("plugins/modules/plan.py", "kv_exact:", "exact:"),
    ):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert sorted(PROMISED - produced - set(surface.declared(tmp_path)) - WITHDRAWN.keys()) == [
        "module plan documents plan.services.kv_exact",
        "module plan option goal accepts latency",
        "playbook restart",
        "role vllm sets vllm_port to 8000",
        "role vllm variable vllm_cores",
        "role vllm variable vllm_cores defaults to null",
    ]

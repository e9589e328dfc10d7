"""What an earlier release stored is given today's form where it is read."""

import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ansible_collections.cpuserve.llm.plugins.action._benchmark import ActionModule as Benchmark
from ansible_collections.cpuserve.llm.plugins.action._helpers import helper_texts
from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.diagnosis import diagnose
from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.interface import Interface
from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.upgrade import upgrade_record
from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Expected, prove
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._analysis.experiment import plan_experiment
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.replanning import Replanner
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from lab.samples import HOST
from support import released
from support.deployment import after
from support.released import FIRST, stored, stored_json
from support.typed import as_typed

ENDED = {"finish_reason": "stop"}
USAGE = {"usage": {"completion_tokens": 1}}
# A kind of API -> the path that proves it, vLLM's reply there, and what that comes to.
REPLIES = {
    "chat": ("/v1/chat/completions", {"choices": [{"message": {"content": "Paris"}, **ENDED}], **USAGE}, "Paris"),
    "completion": ("/v1/completions", {"choices": [{"text": "Paris", **ENDED}], **USAGE}, "Paris"),
    "embedding": ("/v1/embeddings", {"data": [{"embedding": [0, 0.5]}]}, "2 numbers"),
    "classify": ("/classify", {"data": [{"probs": [1.0]}]}, "1 numbers"),
}


def first_record():
    return stored_json(FIRST, "current/record.json")


def first_interface(api):
    record = first_record()
    record["plan"]["services"]["default"]["api"] = api
    return upgrade_record(record)["plan"]["services"]["default"]["interface"]


@pytest.mark.parametrize("api", REPLIES)
def test_each_kind_of_service_of_the_first_release_can_be_proved(api, monkeypatch):
    interface, (path, reply, answer) = first_interface(api), REPLIES[api]
    pages = {"/health": "", path: json.dumps(reply)}
    monkeypatch.setattr(Endpoint, "request", lambda _self, asked, *_more, **_options: (200, pages[asked]))
    assert prove(Endpoint.local(1), Expected("model", interface), None, 1, print)["answer"] == answer
    assert as_typed(interface, Interface) == interface
    assert {path, interface["hang_test"]["request"]["path"]} <= set(interface["routes"])


def test_a_failed_start_of_the_first_releases_engine_is_explained():
    log = ["(Worker pid=7) ERROR 01-02 03:04:05 [executor.py:9] ValueError: Too little memory."]
    assert diagnose(log, first_interface("chat")["logs"]) == ("unknown", "ValueError: Too little memory")


def test_an_old_service_is_upgraded_beside_a_new_one_and_only_once():
    record = first_record()
    own = upgrade_record(record)["plan"]["services"]["default"] | {"engine": "other", "weight_format": "int8"}
    record["plan"]["services"]["new"] = own | {"held_back": True}
    upgraded = upgrade_record(record)
    assert (upgraded["plan"]["services"]["new"], upgraded["plan"]["services"]["default"]["engine"]) == (own, "vllm")
    assert upgrade_record(upgraded) == upgraded


def test_a_releases_runtime_is_read_as_a_venv_that_holds_its_own_overlay(release, found):
    runtime, uses = stored_json(release, "current/record.json")["uses"]["default"]["runtime"], found["record"]["uses"]
    assert [uses["default"][key] for key in ("kind", "runtime", "overlay")] == ["venv", runtime, runtime]


def test_pruning_after_an_upgrade_keeps_what_a_rollback_to_the_release_needs(release, found, tmp_path, monkeypatch):
    planned = released.deploy(release, found)
    host, old = released.boot(release, tmp_path / "host", monkeypatch), found["record"]["uses"]["default"]
    for name in (old["runtime"], "unused"):
        (paths.RUNTIMES / name).mkdir(parents=True, exist_ok=True)
    host.activate(host.store(planned))
    new = planned["stage"]["configuration"]["record"]["uses"]["default"]
    assert {path.name for path in paths.RUNTIMES.iterdir()} == {old["runtime"], new["runtime"], new["overlay"]}


def test_tune_and_calibrate_refuse_what_a_release_installed_until_it_is_deployed_again(release, found):
    facts = released.sample(release, "controller/plan.json")["hosts"][HOST]["facts"]
    variables, checking = read_variables(released.variables(release)), SimpleNamespace(check_mode=True)

    def tune(survey):
        return plan_experiment(Replanner(variables, facts, Catalogue(), survey), "default", variables.measuring)

    def calibrate(survey):
        return Benchmark._calibrate(SimpleNamespace(_task=checking), survey, facts, variables)

    for run in (tune, calibrate):
        with pytest.raises(Refusal, match=r"installed by another version of the collection.*Run deploy first"):
            run(found)
        assert run(after(released.deploy(release, found)))


def test_the_watchdog_watches_what_a_release_deployed(release, tmp_path):
    """It is started as its unit starts it, so that it finds nothing but its own files."""
    texts = helper_texts("watchdog")
    texts["script"] = texts["script"].replace('"/etc/cpuserve"', repr(str(stored(release, ""))))
    report = "print(json.dumps([[r.name, r.cheapest.path, json.loads(r.cheapest.body)] for r in serving_replicas()]))"
    texts["script"] = texts["script"].replace("    main()", f"    {report}")
    for part, path in paths.helper_files("watchdog").items():
        (tmp_path / path.name).write_text(texts[part])
    _python, *options, _script = shlex.split(texts["unit"].partition("ExecStart=")[2].splitlines()[0])
    output = subprocess.check_output([sys.executable, *options, tmp_path / "watchdog.py"], timeout=30)
    wanted = [[f"default-{number}", "/v1/completions", {"prompt": ".", "max_tokens": 1}] for number in (0, 1)]
    assert json.loads(output) == wanted

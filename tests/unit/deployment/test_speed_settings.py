"""What a weight format or a draft model asks of a host."""

import json
import sys

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install import engine_python, trial
from ansible_collections.cpuserve.llm.plugins.module_utils._service.models import models_in
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from lab.mirror import serving
from lab.models import TINY, publish
from support.deployment import after, deploy, replanner
from support.planning import host

AVX2 = host(isa="avx2")


def trials(found=None, **given):
    return [one["arguments"][2:] for one in deploy(found, AVX2, **given)["stage"]["trials"]]


def test_a_format_that_was_asked_for_is_tried_once_for_each_model_and_installation():
    assert (trials(), trials(weight_format="float16")) == ([], [["float16", "/srv/small"]])
    found = after(deploy(facts=AVX2, weight_format="int8"))
    assert trials(found, weight_format="int8", workload="code") == []
    assert trials(found, weight_format="int8", model="/srv/large") == [
        ["int8", "--most-kl=0.02", "--dtype=bfloat16", "/srv/large"]
    ]
    assert len(trials(found, weight_format="int8", extra_packages=["zentorch"])) == 1
    assert "--trust-remote-code" in trials(weight_format="int8", extra_args=["--trust-remote"])[0]


@pytest.fixture
def trial_that(monkeypatch):
    monkeypatch.setattr(trial, "python_of", lambda _installed: engine_python.Python([sys.executable], {}))
    order = {"service": "chat", "installed": {}, "env": {}}
    return lambda code: trial.run_trial(order | {"arguments": ["-c", code]}, print)


def reporting(passed):
    return f"print('trial', {json.dumps({'passed': passed, 'text': 'KL 0.5.'})!r})"


def test_a_trials_figures_reach_the_operator(trial_that):
    assert trial_that(reporting(True)) == {"changed": False, "notes": ["Service chat: KL 0.5."]}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (reporting(False), "The service chat is refused. KL 0.5. No service was touched."),
        ("import os; os.kill(os.getpid(), 9)", "free memory"),
        ("raise ValueError('no such model type')", "could not be tried: ValueError: no such model type."),
        ("pass", "exit code 0"),
    ],
)
def test_a_trial_that_does_not_pass_stops_the_deploy(trial_that, code, words):
    with pytest.raises(OperatorError, match=words):
        trial_that(code)


def test_a_draft_is_downloaded_recorded_pinned_and_named_to_the_engine(tmp_path):
    revision = publish(tmp_path, "lab/draft", config=TINY | {"vocab_size": 49152})
    with serving(tmp_path) as mirror:
        given = {"speculation": "lab/draft", "download_env": {"HF_ENDPOINT": mirror.url}}
        first = deploy(**given)
        publish(tmp_path, "lab/draft", "second", config=TINY | {"vocab_size": 49152})
        assert deploy(after(first), **given)["config"] == first["config"]
    (download,), configuration = first["stage"]["models"], first["stage"]["configuration"]
    assert download["folder"] == f"/var/lib/cpuserve/models/lab--draft@{revision}"
    assert f"--spec-model={download['folder']}" in configuration["files"]["default-0.service"]
    assert [str(folder) for folder, _model in models_in(configuration["record"])] == ["/srv/small", download["folder"]]
    assert "drafts" not in deploy(after(first), speculation=False)["stage"]["configuration"]["record"]


def test_a_service_that_is_not_listed_keeps_its_draft(tmp_path):
    publish(tmp_path, "lab/draft", config=TINY | {"vocab_size": 49152})
    with serving(tmp_path) as mirror:
        services = {"chat": {"speculation": "lab/draft", "cores": 4}}
        first = deploy(services=services, download_env={"HF_ENDPOINT": mirror.url})
    later = deploy(after(first), services={"embed": {"model": "/srv/encoder"}})
    assert later["stage"]["configuration"]["record"]["drafts"]["chat"]["name"] == "lab/draft"


def test_a_draft_that_only_the_inventory_has_is_left_out_of_a_replan():
    assert replanner(then={"speculation": "lab/draft"}).service("default", {})["speculation"] == "off"


@pytest.mark.parametrize("value", [True, "on", "ngrams", 5, ["ngram"]])
def test_a_speculation_that_names_nothing_is_refused(value):
    with pytest.raises(Refusal, match=r"vllm_speculation.*(write off, ngram|as text)"):
        deploy(speculation=value)


def test_extra_packages_cannot_go_into_the_operators_own_environment():
    with pytest.raises(Refusal, match="Install them there"):
        deploy(extra_packages=["zentorch"], install_source="existing", existing_path="/srv/venv")

"""What tune tries, and how a plan uses its results."""

import json

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._analysis.experiment import plan_experiment
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import NOTHING_DEPLOYED, PRESETS_ONLY
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.tuning import conditions_of, plan_tuned
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.files.tuning_file import load_tuning, tuning_text
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.tuning import Result, TuningFile
from support.deployment import replanner
from support.planning import EIGHT_B, ENCODER, SMALL, host, plan, with_attributes

EMPTY = TuningFile(format_version=1)
FIRST_FORMAT = """
format_version: 1
results:
- when: {cpu: 'x86_64 (amx, bf16)', cores: 32, numa_nodes: 1, model: lab/small, workload: '512:512', requests: 31,
    goal: throughput, vllm_version: 0.32.0}
  settings: {replicas: 2, front_end_cores: 0, batch_tokens: 512, max_num_seqs: 40, dtype: float32}
  gain: 1.2
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tuning.yml").write_text(FIRST_FORMAT)
    return load_tuning(tmp_path / "tuning.yml")


def tuned(file, **options):
    return with_attributes(
        plan_tuned(find_engine, {"host": host(), "model": SMALL, **options}, PRESETS_ONLY, NOTHING_DEPLOYED, file)
    )


def experiment(**variables):
    found = replanner(**variables)
    return plan_experiment(found, "default", found.variables.measuring)


def test_a_matching_result_is_applied_with_its_reason(file):
    planned = tuned(file)
    service = planned.services["default"]
    assert [(len(item.cpus), item.max_requests) for item in service.instances] == [(16, 40)] * 2
    assert "--max-num-batched-tokens=512" in service.instances[0].args
    assert (service.dtype, service.reasons["dtype"].source, planned.warnings) == ("float32", "tuning", [])


def test_a_variable_beats_a_result_which_beats_the_workload(file):
    assert tuned(file, dtype="float16").services["default"].dtype == "float16"
    assert len(tuned(file, replicas=1).services["default"].instances) == 1
    assert tuned(file, concurrency=31).services["default"].instances[0].max_requests == 16
    workload = {"chat": {"vllm_args": ["--dtype=float16"]}}
    assert tuned(file, custom_workloads=workload).services["default"].dtype == "float32"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": host(isa="avx512")}, "cpu x86_64 (amx, bf16), not x86_64 (avx512)"),
        ({"cores": 16}, "cores 32, not 16"),
        ({"model": EIGHT_B}, "model lab/small, not lab/model"),
        ({"workload": "code"}, "workload 512:512, not 1024:1024"),
        ({"goal": "latency"}, "goal throughput, not latency"),
        ({"version": "0.35.0"}, "vllm_version 0.32.0, not 0.35.0"),
        ({"kv_cache_space": 54}, "does not fit"),
    ],
)
def test_any_other_result_is_stale_and_changes_nothing(file, options, words):
    planned = tuned(file, **options)
    assert words in next(warning.text for warning in planned.warnings if warning.code == "tuning_stale")
    assert planned.services == tuned(None, **options).services


def test_each_service_has_its_own_result():
    services = {"chat": {}, "embed": {"model": ENCODER, "cores": 4}}
    when = conditions_of(plan(served=SMALL, services=services), "embed", "0.32.0")
    planned = tuned(
        TuningFile(format_version=1, results=[Result(when=when, settings={"replicas": 4})]), services=services
    )
    assert [len(service.instances) for service in planned.services.values()] == [1, 4]
    assert [warning.service for warning in planned.warnings if warning.code == "tuning_stale"] == ["chat"]


def test_a_new_result_replaces_its_like_and_keeps_the_others(file, tmp_path):
    old = file.results[0]
    other = Result(when=old.when.model_copy(update={"model": 'é: "a" #b'}))
    path = tmp_path / "again.yml"
    assert load_tuning(path) == EMPTY
    for fresh in ([old], [other], [Result(when=old.when, gain=1)]):
        path.write_text(tuning_text(load_tuning(path), fresh))
    assert load_tuning(path).results == [Result(when=old.when, gain=1), other]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format_version: 2\nnovelty: 1", "from a newer cpuserve.llm"),
        (FIRST_FORMAT.replace("replicas", "replica"), "Did you mean replicas"),
        ("- a list", "a map of keys"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    (tmp_path / "bad.yml").write_text(text)
    with pytest.raises(Refusal, match=words):
        load_tuning(tmp_path / "bad.yml")


def tried(found):
    return {name for key in found["candidates"] for name in json.loads(key)}


def test_variables_pin_their_settings_and_fp8_is_opt_in():
    assert tried(experiment()) == {
        "dtype",
        "weight_format",
        "replicas",
        "front_end_cores",
        "batch_tokens",
        "max_num_seqs",
        "enforce_eager",
    }
    numbers = {"dtype": "bfloat16", "weight_format": "native"}
    pinned = experiment(**numbers, replicas=1, concurrency=4, enforce_eager=False, tune_fp8_cache=True)
    assert tried(pinned) == {"front_end_cores", "batch_tokens", "kv_cache_dtype"}


def test_latency_tries_one_request_on_one_node_too():
    assert "tensor_parallel_size" in tried(experiment(model="/srv/large", facts=host(251, 64, nodes=2), goal="latency"))


def test_a_trial_never_has_a_replicas_name_and_keeps_secrets_out_of_its_unit():
    files = experiment(extra_env={"SINK_TOKEN": "hush"})["candidates"]['{"replicas": 2}']["files"]
    assert list(files) == ["default.trial-0", "default.trial-1"]
    assert [name for name, text in files["default.trial-1"].items() if "hush" in text] == ["default.trial-1.secrets"]


def test_an_inventory_that_is_not_deployed_is_refused():
    found = replanner(then={"model": "/srv/large"})
    with pytest.raises(Refusal, match="Run deploy first"):
        plan_experiment(found, "default", found.variables.measuring)

"""Holds the version table, and the planner's verdict on each set-up, against real vLLM."""

import json
import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.versions import TABLES, version_table
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import TESTED_VERSION
from lab import ROOT
from lab.engine import VENV, engine_environment
from lab.versions import read_table
from support.field import field_case, field_names
from support.setups import SETUPS

TABLE = version_table(TESTED_VERSION)
SEEN = {name: setup for name, setup in SETUPS.items() if setup.seen_at}
# The field cases that are refused for what vLLM's parser or config checks reject. The rest fail later.
REJECTED_EARLY = {
    *("baichuan2", "flag-disable-log-requests", "flag-one-dash", "gptq-3-bit", "gptq-act-order", "hub-draft-model"),
    *("lora-adapter-folder", "remote-code-internlm2"),
}
TASKS = {"embedding": "embed", "classify": "classify"}


def named_method(setup, folder):
    """vLLM ignores a side file unless it is told the method, as it is on a CPU for which the plan is not refused."""
    outcome = setup.plan(folder)
    args = [] if isinstance(outcome, OperatorError) else outcome.services["default"].instances[0].args
    return [word for word in args if word.startswith("--quantization=")]


def question(setup, folder, outcome):
    """The plan's own command line; or for a refusal, the operator's."""
    run = setup.seen_at == "step"
    if isinstance(outcome, OperatorError):
        args, env = ["--dtype=bfloat16", *named_method(setup, folder), *setup.words], {}
    else:
        args, env = outcome.services["default"].instances[0].args, outcome.services["default"].instances[0].env
    return {"model": str(folder), "args": [*args, *["--enforce-eager"] * run], "env": env, "run": run}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """The planner's outcomes, the engine's verdicts, and the engine's facts."""
    home, outcomes, questions = tmp_path_factory.mktemp("verdicts"), {}, {}
    # A kernel runs on this machine's CPU, so that is the one to plan for.
    here = {key: read_host()[key] for key in ("arch", "isa", "native_bf16")} | {
        "physical_cores": 8,
        "memory_bytes": "62G",
    }
    cases = {name: field_case(name) for name in field_names()}
    for name, setup in SEEN.items():
        cases[name] = (setup, setup.write(home / name), here if setup.seen_at == "step" else None)
    for name, (setup, folder, machine) in cases.items():
        outcomes[name] = setup.plan(folder, machine)
        if name in SEEN or name in REJECTED_EARLY or not isinstance(outcomes[name], OperatorError):
            questions[name] = question(setup, folder, outcomes[name])
    (home / "questions.json").write_text(json.dumps(questions))
    offline = {
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    script = [
        VENV / "bin/python",
        "-P",
        ROOT / "tests/support/engine_verdicts.py",
        "questions.json",
        home / "answers.json",
    ]
    env = engine_environment(home) | offline | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(script, cwd=home, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    answers = json.loads((home / "answers.json").read_text())
    return outcomes, answers["verdicts"], answers["facts"]


@pytest.mark.parametrize("name", [*SEEN, *field_names()])
def test_the_engine_agrees(trial, name):
    outcome, verdict = trial[0][name], trial[1].get(name)
    if verdict is None:
        pytest.skip("it is refused for what only real weights, a request or another CPU would show")
    if isinstance(outcome, OperatorError):
        assert "error" in verdict or verdict.get("task", "").startswith("token_"), outcome.text
        return
    service = outcome.services["default"]
    assert "error" not in verdict
    assert (verdict["runner"], verdict["length"]) == (
        "pooling" if service.api in TASKS else "generate",
        service.max_model_len,
    )
    assert verdict.get("task") in (None, TASKS.get(service.api))


def test_the_table_has_the_parsers_flags(trial):
    real = {TABLE.spellings.get(flag["names"][0], flag["names"][0]): flag for flag in trial[2]["flags"]}
    assert real.keys() == TABLE.flags.keys()
    for name, flag in TABLE.flags.items():
        spellings = sorted(spelling for spelling, meant in TABLE.spellings.items() if meant == name)
        assert (spellings, flag.takes) == (real[name]["names"], real[name]["takes"]), name
        assert real[name]["kind"] in (None, flag.kind), name
    differing = {name for name, flag in TABLE.flags.items() if flag.choices != real[name]["choices"]}
    # The table is laxer for these: vLLM tidies their spelling first, or works their choices out as it starts.
    assert differing == {
        *("--all2all-backend", "--linear-backend", "--moe-backend", "--sparse-indexer-topk-backend"),
        "--mm-processor-device",
    }


def test_the_table_has_the_registries(trial):
    facts, models = trial[2], TABLE.models
    assert {
        name for name in set(facts["architectures"]) ^ models.architectures.keys() if "Transformers" not in name
    } == set()
    assert set(facts["model_types"]) == models.model_types | models.own_model_types
    assert sorted(facts["methods"]) == TABLE.quantization.methods
    for flag in ("--tool-call-parser", "--reasoning-parser"):
        assert sorted(facts[flag]) == TABLE.registered[flag]


def test_the_table_is_what_the_generator_writes():
    assert read_table(TESTED_VERSION) == json.loads((TABLES / f"{TESTED_VERSION}.json").read_text())

"""The file and the commands of docs/cases.md, on one host with real vLLM."""

import json
import os
import re
from collections import Counter

import pytest
import yaml

from lab import ROOT
from lab.benches import SERVED
from support import tutorial

HOST, GOOD, WORSE = "lone", "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "examiner-key-52be"
CASES, SCORE, SWAP, INSTALL, BENCHMARK = tutorial.steps((ROOT / "docs/cases.md").read_text())
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Norway": "Oslo"}
# It stands in for a public benchmark, so that no data set is downloaded.
TASK = {
    "task": "capitals",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "capitals.json"}},
    "test_split": "test",
    "doc_to_text": "What is the capital of {{country}}?",
    "doc_to_target": "capital",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 32},
    "filter_list": [
        {
            "name": "city",
            "filter": [{"function": "regex", "regex_pattern": "|".join(CAPITALS.values())}, {"function": "take_first"}],
        }
    ],
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}


@pytest.fixture(scope="module")
def terminal(ops):
    folder, inventory = ops.bench.folder, yaml.safe_load(ops.inventory.read_text())
    inventory["all"]["children"]["vllm"]["vars"] |= {
        "vllm_model": GOOD,
        "vllm_served_names": [SERVED],
        "vllm_api_keys": {"app": KEY},
        "vllm_enforce_eager": True,
        "vllm_probes": CASES.name,
    }
    (folder / "hosts.yml").write_text(yaml.safe_dump(inventory))
    (folder / CASES.name).write_text(CASES.text)
    reader = {"GATEWAY": f"http://127.0.0.1:{ops.bench.variables['vllm_port']}", "MODEL": SERVED, "OPENAI_API_KEY": KEY}
    local = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_FORCE_COLOR": "0", "HF_HOME": str(folder / "hf"), "HF_HUB_OFFLINE": "1"}
    return tutorial.Terminal(folder, os.environ | reader | local)


def run(terminal, command, succeeds=True):
    done = terminal.run(command)
    assert (done.returncode == 0) == succeeds, done.stdout[-6000:]
    print("", *re.findall(rf"^  {HOST} \| .*", done.stdout, re.M), sep="\n")
    return done.stdout


def model(ops):
    return ops.plan_on(HOST)["services"]["default"]["model"]["name"]


def chats(ops):
    """How many chat requests have come through the gateway, and how many straight to the engine."""
    journal = ops.host(HOST).check_output("journalctl --no-pager --output=cat")
    through_gateway = journal.count('POST "/v1/chat/completions" status=200')
    return Counter(gateway=through_gateway, direct=journal.count('"POST /v1/chat/completions ') - through_gateway)


def test_the_good_model_meets_each_kind_of_expectation(terminal):
    assert "passes 3 of 3 cases in cases.yml" in run(terminal, SCORE.text)


def test_a_deploy_with_nothing_to_change_asks_only_for_the_proof(ops, terminal):
    before = chats(ops)
    output = run(terminal, SCORE.text)
    assert ("passes 3 of 3" in output, "changed=0" in output, (chats(ops) - before)["direct"]) == (True, True, 1)


def test_a_worse_model_is_stopped(ops, terminal):
    output = run(terminal, SWAP.text, succeeds=False)
    assert "and passed 3 of 3 before the change. To accept that" in output
    assert re.search(r"\| The case 'sentiment' now fails, as it lacks 'Negative'.* Old: 'Negative.* New: .\w", output)
    assert re.search(r"\| The case 'weather' now fails, as .* Old: 'weather\(.*Oslo", output)
    assert ("The last good configuration is back" in output, model(ops)) == (True, GOOD)


def test_lm_eval_scores_the_model_through_the_gateway(ops, terminal):
    rows = [{"country": country, "capital": capital} for country, capital in CAPITALS.items()]
    (ops.bench.folder / "capitals.json").write_text(json.dumps(rows))
    (ops.bench.folder / "capitals.yaml").write_text(yaml.safe_dump(TASK))
    run(terminal, INSTALL.text)
    before = chats(ops)
    output = run(terminal, BENCHMARK.text.replace("gsm8k", "capitals.yaml"))
    row = re.search(r"^\|capitals.*exact_match\W+([\d.]+).*", output, re.M)
    print(row[0])
    assert (float(row[1]) >= 0.75, chats(ops) - before) == (True, {"gateway": len(CAPITALS)})


def test_the_operator_can_accept_the_worse_model(ops, terminal):
    output = run(terminal, f"{SWAP.text} -e vllm_allow_regression=true")
    assert ("The case 'weather' now fails" in output, model(ops)) == (True, WORSE)

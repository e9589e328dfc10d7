"""Waits under random arrivals, the ranking of candidates, and the advice for a target that is out of reach."""

import json
import re

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.arrivals import (
    capacity_per_minute,
    random_arrivals,
    waits_for,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.ranking import best_fit, is_suitable, ranked
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from lab import shapes
from lab.models import TINY_GGUF, write_model
from support.planning import EIGHT_B, IN_GGUF, SEVENTY_B, SMALL, host, plan, service
from support.plays import run_plays

AVX2 = host(62, 16, "avx2")


def fit(model, machine=AVX2, **options):
    return best_fit({"host": machine, "model": model, **options}, Catalogue())


def test_one_place_and_even_requests_give_the_waits_of_that_queue():
    planned = service(AVX2, concurrency=1)
    alone, arrivals = planned.speed.levels[0], random_arrivals(0.8 * capacity_per_minute(planned))
    free_at, waits = 0, []
    for time in arrivals:
        waits.append(max(0, free_at - time) + alone.first_token_ms)
        free_at = max(free_at, time) + alone.request_ms
    assert waits_for(planned, arrivals).p95_ms == pytest.approx(sorted(waits)[len(waits) * 95 // 100], rel=0.01)


def test_the_tail_grows_with_the_load_and_shrinks_with_replicas():
    def tail(planned, share):
        return waits_for(planned, random_arrivals(share * capacity_per_minute(planned))).p95_ms

    one, four = service(AVX2), service(host(248, 64, "avx2", nodes=4))
    assert tail(one, 0.001) == pytest.approx(one.speed.levels[0].first_token_ms, rel=0.02)
    assert tail(one, 0.2) < tail(one, 0.5) < tail(one, 0.8) < tail(one, 0.95)
    assert tail(four, 0.8) < tail(one, 0.8)


def test_advice_tries_each_number_format_and_what_it_names_is_planned_so():
    options = {"dtype": "bfloat16", "weight_format": "native", "latency_targets": {"first_token_ms": 1}}
    (text,) = (one.text for one in plan(AVX2, **options).warnings if one.code == "target_out_of_reach")
    seconds = float(re.search(r"vllm_weight_format: auto and vllm_dtype: auto, for about ([\d.]+) s", text)[1])
    assert seconds == pytest.approx(service(AVX2).speed.levels[0].first_token_ms / 1000, rel=0.02)


def test_each_model_gets_its_engine_and_the_format_that_makes_it_fit():
    assert fit(IN_GGUF)["fit"]["variables"] == {"vllm_engine": "llamacpp"}
    assert fit(SEVENTY_B)["fit"]["variables"] == {"vllm_weight_format": "int4"}
    assert "does not fit" in fit(SEVENTY_B, weight_format="native")["refusal"]


def test_the_winners_variables_plan_what_was_ranked():
    targets = {"latency_targets": {"per_token_ms": 60}}
    found = fit(EIGHT_B, host(248, 64, "avx2", nodes=4), **targets)["fit"]
    variables = {name.removeprefix("vllm_"): value for name, value in found["variables"].items()}
    planned = service(host(248, 64, "avx2", nodes=4), **variables, **targets)
    assert planned.speed.levels[0].per_token_ms == found["per_token_ms"] <= 60
    assert 0 < found["requests_per_minute"] < capacity_per_minute(planned)


def test_for_an_agent_a_model_that_calls_tools_comes_before_a_faster_one():
    marks = {"chat_template": True, "template_marks": {"anywhere": ["<tool_call>", "<tools>"]}}
    for workload, first in (("chat", SMALL), ("agent", EIGHT_B)):
        order = ranked(fit(model, workload=workload) for model in (EIGHT_B | marks, SMALL))
        assert (order[0]["model"], is_suitable(order[1])) == (first["name"], workload == "chat")


def test_plan_ranks_with_no_host_and_no_model(tmp_path):
    models = [write_model(tmp_path / name, config) for name, config in {"<b>": shapes.SMALL, "c": shapes.ONE_B}.items()]
    (tmp_path / "m.gguf").write_bytes(TINY_GGUF)
    variables = {"vllm_candidates": [*map(str, models), f"{tmp_path}/m.gguf", "/no/such"], "vllm_report_dir": "."}
    variables["vllm_host_facts"] = {"cpu_model": "EPYC 7543", "memory_bytes": "64GiB"}
    status, output = run_plays(tmp_path, {"import_playbook": "cpuserve.llm.plan", "vars": variables})
    assert status == 0, output
    (ranking,) = json.loads((tmp_path / "candidates.json").read_text())["rankings"]
    assert (ranking["hosts"], ranking["candidates"][-1]["model"]) == (["a", "b"], "/no/such")
    assert f"vllm_model: {ranking['candidates'][0]['model']}\n" in output
    assert "<b></td>" not in (page := (tmp_path / "candidates.html").read_text())
    assert "&lt;b&gt;</td>" in page

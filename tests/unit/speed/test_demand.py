"""From a demand and its targets to the gateway's limit, the share of cores and the count of hosts."""

import heapq
import math
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.demand import (
    LATE_SHARE,
    Supply,
    hosts_needed,
    meets,
    meets_with_one_down,
    supply_of,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.speed import fleet_forecast, forecast_text
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import PRESETS
from lab import shapes
from support.deployment import deploy
from support.planning import EIGHT_B, ENCODER, SMALL, codes, host, model, plan, refusal, service
from support.speed import EPYC, OLD_EPYC, XEON, predictor

TARGETS = {"latency_targets": {"per_token_ms": 120}}
# Four places, in each of which a request takes ten seconds.
FOUR_PLACES = Supply(((0, 0), (4, 0.4)), places=4, replicas=1, prompt_time=0.1, first_token_target=math.inf)


def test_the_gateway_lets_in_the_most_that_meet_the_targets_and_the_engine_is_not_restarted_for_it():
    free, held = service(EPYC).instances[0], service(EPYC, **TARGETS).instances[0]
    at_limit, beyond = (predictor(EPYC).level(held.max_requests + more)["per_token_ms"] for more in (0, 1))
    assert (held.max_requests < free.max_requests, at_limit <= 120 < beyond, held.args) == (True, True, free.args)
    records = [
        deploy(facts=EPYC, model="/srv/large", **more)["stage"]["configuration"]["record"] for more in ({}, TARGETS)
    ]
    assert records[0]["fingerprints"] == records[1]["fingerprints"]


def test_a_tighter_target_never_lets_in_more_and_each_cut_is_said():
    plans = [plan(EPYC, latency_targets={"per_token_ms": target}) for target in (1, 120, 10**6)]
    lowest, lower, free = (one.services.default.instances[0].max_requests for one in plans)
    assert 1 == lowest < lower < free == service(EPYC).instances[0].max_requests
    said = ["limited_by_latency_targets" in {warning.code for warning in one.warnings} for one in plans]
    assert said == [True, True, False]


def test_a_stated_concurrency_is_obeyed_with_a_warning():
    planned = plan(EPYC, concurrency=100, **TARGETS)
    assert planned.services.default.instances[0].max_requests == 100
    assert [warning.code for warning in planned.warnings] == ["over_latency_targets"]


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        ({"first_token_ms": 5000}, ["arithmetic of the prompt", "int8", "a shared prefix", "parameters", "AMX"]),
        ({"per_token_ms": 20}, ["memory bandwidth", "int8", "parameters", "read memory"]),
    ],
)
def test_a_target_out_of_reach_names_what_binds_and_what_would_help(targets, words):
    planned = plan(OLD_EPYC, workload="rag", latency_targets=targets)
    (text,) = (warning.text for warning in planned.warnings if warning.code == "target_out_of_reach")
    assert [word for word in words if word not in text] == []
    assert hosts_needed(supply_of(planned.services.default), 1) is None


def share_that_waits(places, rate, seconds):
    chance, free_at, now, waited = random.Random(0), [0] * places, 0, 0
    for _request in range(20_000):
        now += chance.expovariate(rate)
        start = max(now, heapq.heappop(free_at))
        waited += start > now
        heapq.heappush(free_at, start + chance.expovariate(1 / seconds))
    return waited / 20_000


@pytest.mark.parametrize("per_minute", [20, 60, 200])
def test_the_count_is_the_fewest_with_which_a_simulated_queue_seldom_waits(per_minute):
    count = hosts_needed(FOUR_PLACES, per_minute)
    enough, fewer = (share_that_waits(4 * hosts, per_minute / 60, 10) for hosts in (count, count - 1))
    assert (enough < 1.2 * LATE_SHARE, fewer > 0.8 * LATE_SHARE) == (True, True)


@given(st.floats(0.1, 5000), st.floats(1, 10))
def test_the_count_meets_the_demand_one_fewer_does_not_and_more_demand_needs_no_fewer(per_minute, growth):
    supply = supply_of(service(XEON, latency_targets={"first_token_ms": 3000, "per_token_ms": 120}))
    count = hosts_needed(supply, per_minute)
    assert (meets({supply: count}, per_minute), meets({supply: count - 1}, per_minute)) == (True, False)
    assert [meets_with_one_down({supply: count + spare}, per_minute) for spare in (0, 1)] == [False, True]
    assert hosts_needed(supply, per_minute * growth) >= count


def test_the_report_gives_a_verdict_a_count_for_each_kind_and_the_cost():
    options = {"demand": {"people": 100, "requests_per_hour": 12}, "latency_targets": {"per_token_ms": 120}}
    plans = {name: plan(facts, **options) for name, facts in {"a": XEON, "b": XEON, "old": OLD_EPYC}.items()}
    forecast = fleet_forecast({name: {"plan": one | {"host_price": 2}} for name, one in plans.items()})
    (verdict,) = forecast.demand.values()
    xeon, old = verdict["kinds"]
    assert (verdict["requests_per_minute"], verdict["met"], xeon["hosts"], old["needed"]) == (
        20,
        False,
        ["a", "b"],
        None,
    )
    assert xeon["fewest"] <= xeon["needed"] <= xeon["most"]
    tokens_an_hour = 1200 * plans["a"].services.default.traffic.output_tokens
    assert xeon["cost_per_million_tokens"] == pytest.approx(2 * xeon["needed"] / tokens_an_hour * 1e6, rel=0.01)
    assert re.search(r"old .* never", forecast_text(forecast))


@pytest.mark.parametrize(
    "demand", [{"people": 200}, {"requests_per_minute": -1}, {"users": 5}, {"requests_per_minute": "many"}, 200]
)
def test_a_demand_that_cannot_be_understood_is_refused(demand):
    assert "demand" in str(refusal(EPYC, demand=demand))


def cores_of(**services):
    planned = plan(host(251, 32), services={name: own | {"served_names": [name]} for name, own in services.items()})
    return [len(own.instances[0].cpus) for own in planned.services.values()]


def test_services_share_cores_by_their_work():
    large, small = cores_of(large={}, small={"model": SMALL})
    assert (large > 5 * small > 0, large + small) == (True, 31)
    busy, quiet = cores_of(busy={"demand": {"requests_per_minute": 30}}, quiet={"demand": {"requests_per_minute": 10}})
    assert busy == pytest.approx(3 * quiet, rel=0.15)


@pytest.mark.parametrize("workload", PRESETS)
def test_no_preset_warns_of_its_own_defaults(workload):
    served = {"embedding": ENCODER, "reranking": ENCODER, "transcription": model(shapes.WHISPER)}.get(workload, EIGHT_B)
    assert codes(XEON, served, workload=workload, tool_parser="hermes") == set()


@pytest.mark.parametrize("gib", [19, 20, 21, 22, 23])
def test_advice_never_offers_a_length_that_the_workload_exceeds(gib):
    traffic = service(workload="rag").traffic
    offered = refusal(host(gib, 8), workload="rag", max_model_len=65536).suggestions
    lengths = [one["max_model_len"] for one in offered if isinstance(one.get("max_model_len"), int)]
    assert [length for length in lengths if length < traffic.input_tokens + traffic.output_tokens] == []

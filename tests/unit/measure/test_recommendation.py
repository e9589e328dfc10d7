from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.plugin_utils._analysis.recommendation import recommend
from support.deployment import replanner
from support.planning import host, with_attributes

EDGES = (10, 20, 50, 100, 200, 500, 1000, 2000, "+Inf")


def advise(prompts, answers, peak=8, watchdog=0, found=None, name="default", **counters):
    found = found or replanner(kv_cache_space=4)
    replica = (
        dict.fromkeys(("ended_by_length", "bad_requests", "prefix_hit_tokens", "prefix_query_tokens"), 0) | counters
    )
    replica |= {"prompt_tokens": {"1.0": watchdog, **prompts}, "answer_tokens": {"1.0": watchdog, **answers}}
    replica["ended_by_length"] += watchdog
    observed = {"replicas": {"one": replica}, "gateway": {"requests": 100 if peak else 0, "most_at_once": peak}}
    deployed = found.survey["record"]["plan"]["services"][name]
    return recommend(deployed, observed, 131072, partial(found.service, name))


def test_the_watchdogs_requests_are_not_traffic():
    advice = advise({"500": 29}, {"200": 29}, watchdog=5000)
    assert (advice["settings"], "29 requests" in advice["reasons"][0]) == (None, True)
    assert "500 tokens in and 200 out" in advise({"500": 30}, {"200": 30}, watchdog=5000)["reasons"][0]


def test_an_oversized_cache_shrinks_unless_prefixes_hit_in_it():
    light = ({"500": 100}, {"200": 100})
    assert advise(*light)["settings"] == {"max_model_len": 2048, "concurrency": 10, "kv_cache_space": "1GiB"}
    assert advise(*light, prefix_hit_tokens=30, prefix_query_tokens=100)["settings"]["kv_cache_space"] == "4GiB"


def test_the_length_rises_only_on_signs_of_cut_requests():
    long = ({"2000": 100}, {"1000": 100})
    assert advise(*long, watchdog=50)["settings"]["max_model_len"] == 2048
    assert advise(*long, ended_by_length=1)["settings"]["max_model_len"] == 3072
    assert advise(*long, bad_requests=1)["settings"]["max_model_len"] == 3072


def test_concurrency_follows_the_peak_up_to_what_the_cores_suit():
    traffic = ({"500": 100}, {"200": 100})
    crowded = advise(*traffic, peak=90)
    assert (crowded["settings"]["concurrency"], "add hosts" in crowded["reasons"][2]) == (31, True)
    assert advise(*traffic, peak=0)["settings"]["concurrency"] == 31


def test_a_host_that_cannot_hold_the_peak_says_so():
    advice = advise({"2000": 100}, {"50": 100}, 16, found=replanner(model="/srv/large", facts=host(22, 16)))
    assert (advice["settings"]["concurrency"], advice["reasons"][-1]) == (
        6,
        "The host's memory holds the cache of only 6.",
    )


def test_one_of_several_services_is_sized_beside_the_others():
    found = replanner(services={"chat": {}, "embed": {"model": "/srv/encoder", "cores": 2}})
    assert advise({"500": 100}, {"200": 100}, found=found, name="chat")["settings"]["concurrency"] == 10
    assert advise({"500": 100}, {}, found=found, name="embed")["settings"] is None


@settings(max_examples=40)
@given(st.sampled_from(EDGES), st.sampled_from(EDGES), st.integers(1, 60), st.integers(22, 64), st.booleans())
def test_the_advice_is_accepted_and_its_cache_holds_its_concurrency(prompt, answer, peak, gib, cut):
    found = replanner(model="/srv/large", facts=host(gib, 16))
    advice = advise({prompt: 50}, {answer: 50}, peak, found=found, ended_by_length=int(cut))["settings"]
    service = with_attributes(found.service("default", advice))
    tokens = min(service.max_model_len, sum(min(float(edge), 2048) for edge in (prompt, answer)))
    assert service.instances[0].kv_blocks > advice["concurrency"] * -(-tokens // 128)

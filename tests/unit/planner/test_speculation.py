"""What speculation adds to a plan, and what rules it out."""

import json

import pytest

from lab import shapes
from support.planning import EIGHT_B, ENCODER, SMALL, host, instance, model, plan, refusal, service

DRAFT = model(shapes.ONE_B, "lab/draft")


def configuration(**options):
    words = (word.partition("=") for word in instance(**options).args)
    return next((json.loads(value) for flag, _, value in words if flag == "--speculative-config"), None)


@pytest.mark.parametrize("value", [None, False, "off", "OFF", "no", "False"])
def test_it_is_off_by_default_and_however_yaml_reads_off(value):
    assert (service(speculation=value, workload="rag").speculation, configuration(speculation=value)) == ("off", None)


@pytest.mark.parametrize(
    ("requests", "schedule"),
    [(1, [[1, 1, 5]]), (2, [[1, 1, 5], [2, 2, 2]]), (16, [[1, 1, 5], [2, 3, 2], [4, 16, 0]])],
)
def test_it_guesses_less_as_the_engine_gets_busy(requests, schedule):
    found = configuration(speculation="N-gram", concurrency=requests)
    assert (found["method"], found["num_speculative_tokens_per_batch_size"]) == ("ngram", schedule)


def test_a_draft_adds_its_weights_and_shares_the_cache():
    alone, both = (service(kv_cache_space=5, speculation=value) for value in ("off", DRAFT))
    assert (both.speculation, both.draft.name, both.kv_exact) == ("draft", "lab/draft", True)
    # 128 KiB a token in the model, and 32 in the draft.
    assert (alone.instances[0].kv_blocks, both.instances[0].kv_blocks) == (320, 256)
    added = both.instances[0].ranks[0].weights_bytes - alone.instances[0].ranks[0].weights_bytes
    assert added == instance(served=DRAFT).ranks[0].weights_bytes


def test_ranks_must_suit_the_draft_too():
    odd = model(shapes.llama(576, 4, 9, 3, 1536, 128256), "lab/odd")
    assert "its draft's 9" in refusal(host(nodes=2), speculation=odd, tensor_parallel_size=2).text


@pytest.mark.parametrize(
    ("served", "options", "words"),
    [
        (EIGHT_B, {"speculation": SMALL}, "must share the model's tokenizer"),
        (DRAFT, {"speculation": EIGHT_B}, "much smaller"),
        (EIGHT_B, {"speculation": ENCODER}, "generates from text alone"),
        (EIGHT_B, {"speculation": model(shapes.SLIDING, vocab_size=128256)}, "full attention in every layer"),
        (model(shapes.MAMBA_HYBRID), {"speculation": "ngram"}, "recurrent layers"),
        (SMALL, {"speculation": "ngram", "version": "0.99.0"}, "no plugin for vLLM 0.99.0"),
        (SMALL, {"speculation": "ngram", "extra_args": ["--spec-method=suffix"]}, "--spec-method sets speculation too"),
    ],
)
def test_what_cannot_work_is_refused(served, options, words):
    refused = refusal(served=served, **options)
    assert (words in refused.text, refused.suggestions) == (True, [{"speculation": "off"}])


def test_a_service_with_its_own_model_inherits_ngram_if_it_can_use_it_and_never_a_draft():
    services = {"chat": {}, "small": {"model": SMALL}, "embed": {"model": ENCODER}}
    for value, expected in (("ngram", ["ngram", "ngram", "off"]), (DRAFT, ["draft", "off", "off"])):
        planned = plan(host(128), speculation=value, services=services).services
        assert [planned[name].speculation for name in services] == expected

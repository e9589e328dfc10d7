"""A refusal says what to write, in our words and never in pydantic's."""

import re

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.validation import Input, validated
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import Request
from support.planning import EIGHT_B, Refusal, host, plan_host, refusal

PYDANTIC_WORDS = re.compile(
    r"Input should|should (be|have|match) |a valid |Value error|not permitted|function-|\[key\]"
)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"goal": "latncy"}, "goal is 'latncy': choose throughput or latency. Did you mean latency?"),
        ({"dtype": "int3"}, "dtype is 'int3': choose bfloat16, float16 or float32."),
        ({"replicas": "many"}, "replicas is 'many': write a whole number."),
        ({"replicas": 0}, "replicas is 0: write a number above 0."),
        ({"port": 70000}, "port is 70000: write a number of at most 65535."),
        ({"prefix_caching": "maybe"}, "prefix_caching is 'maybe': write true or false."),
        ({"extra_env": ["A=hush"]}, "extra_env: write a map of keys and values."),
        ({"served_names": 5}, "served_names is 5: write a list."),
        ({"replica": 2}, "replica is not a known key. Did you mean replicas?"),
        ({"services": {"a b": {}}}, "services.a b is 'a b': use up to 40 letters, digits, _ and -."),
        (
            {"model": EIGHT_B | {"format_version": 2}},
            "model.format_version is 2: it comes from a newer cpuserve.llm. Upgrade the collection.",
        ),
    ],
)
def test_each_kind_of_mistake_gets_its_fix(options, text):
    assert refusal(**options).text == text


@pytest.mark.parametrize("option", Request.model_fields)
def test_no_wrong_value_brings_out_pydantics_text(option):
    texts = []
    for value in ("?", -1, 1.5, True, [[]], {"a": []}, {1: 2}, 10**30):
        try:
            plan_host({"host": host(), "model": EIGHT_B, option: value})
        except Refusal as refused:
            texts.append(refused.text)
    assert texts
    assert [text for text in texts if PYDANTIC_WORDS.search(text) or "cannot be used here" in text] == []


def test_a_value_with_several_forms_is_named_without_them():
    class Either(Input):
        lines: str | list[str]

    with pytest.raises(Refusal) as caught:
        validated(Either, {"lines": {"a": 1}}, "vllm_")
    assert caught.value.text == "vllm_lines: write it as text, in quotes. vllm_lines: write a list."

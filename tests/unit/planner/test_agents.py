"""Parsers for tools and thinking, and the workload agent. tests/engine/test_parsers.py has public models' templates."""

import json

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.module_utils._model.template import marks_in
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.table import host_remarks
from lab import shapes
from support.planning import CONVERTED, EIGHT_B, codes, host, instance, plan, refusal, service

CALLS = "{% if tools %}<tools>{{ tools }}</tools> Answer in <tool_call>.{% endif %}{% if add_generation_prompt %}"
THINKS = CALLS + "<think>"


def with_template(text, model=EIGHT_B):
    return model | {"chat_template": True, "template_marks": marks_in(text)}


def parsers(text, **options):
    planned = service(served=with_template(text), **options)
    return planned.tool_parser, planned.reasoning_parser


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": THINKS, "tokenizer_config.json": {"chat_template": "[TOOL_CALLS]"}},
        {"tokenizer_config.json": {"chat_template": THINKS}},
        {"tokenizer_config.json": {"chat_template": [{"template": "plain"}, {"name": "tool_use", "template": THINKS}]}},
        {"chat_template.json": {"chat_template": THINKS}},
    ],
)
def test_a_template_is_read_wherever_it_is_kept(tmp_path, files):
    for name, content in {"config.json": shapes.SMALL, **files}.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    marks = {"anywhere": ["<think>", "<tool_call>", "<tools>", "tools"], "before_answer": ["<think>"]}
    assert describe(Folder(str(tmp_path)))["template_marks"] == marks


def test_only_a_model_that_thinks_gets_a_parser_that_would_take_its_answer_for_thinking():
    assert parsers(THINKS) == ("hermes", "qwen3")
    assert parsers("Earlier turns lose their <think>. " + CALLS) == ("hermes", None)


@pytest.mark.parametrize("off", [False, "off", "OFF", "no"])
def test_the_operator_has_the_last_word(off):
    assert parsers(THINKS, tool_parser=off, reasoning_parser="Auto") == (None, "qwen3")
    assert parsers(THINKS, tool_parser="xlam", reasoning_parser=off) == ("xlam", None)
    assert parsers(THINKS, extra_args=["--reasoning-parser deepseek_r1"]) == ("hermes", "deepseek_r1")
    assert parsers(THINKS, extra_args=["--chat-template=/srv/own.jinja"]) == (None, None)


def test_a_misspelt_parser_is_refused_by_its_variable():
    text = refusal(reasoning_parser="qwen").text
    assert text.startswith("vllm_reasoning_parser is 'qwen', which vLLM 0.32.0 does not have. Did you mean qwen3")


@pytest.mark.parametrize(
    ("engine", "model", "flags"),
    [
        ("vllm", EIGHT_B, {"--tool-call-parser=hermes", "--enable-auto-tool-choice", "--reasoning-parser=qwen3"}),
        ("sglang", EIGHT_B, {"--tool-call-parser=qwen25", "--reasoning-parser=qwen3"}),
        ("ovms", CONVERTED, {"--tool_parser=hermes3", "--reasoning_parser=qwen3"}),
    ],
)
def test_each_engine_gets_its_own_names(engine, model, flags):
    replica = instance(served=with_template(THINKS, model), engine=engine)
    assert (flags - set(replica.args), replica.env["CPUSERVE_TOOLS"]) == (set(), "on")
    assert instance(served=with_template("plain", model), engine=engine).env["CPUSERVE_TOOLS"] == "off"


def test_a_parser_among_another_engines_own_flags_lets_tools_in():
    assert instance(engine="sglang", extra_args=["--tool-call-parser pythonic"]).env["CPUSERVE_TOOLS"] == "on"


def test_the_plan_says_which_parsers_there_are():
    remarks = [host_remarks({"plan": plan(served=with_template(text))}) for text in (THINKS, "plain")]
    assert remarks == [
        ["The tool parser is hermes. The reasoning parser is qwen3."],
        ["The tool parser is none, so requests with tools are refused. The reasoning parser is none."],
    ]
    assert codes(served=with_template("plain"), workload="agent") == {"no_tool_parser"}


def test_an_agents_later_turns_wait_only_for_what_is_new():
    options = {"machine": host(isa="avx2"), "served": with_template(CALLS), "workload": "agent"}
    cached, uncached = service(**options), service(**options, prefix_caching=False)
    assert (cached.max_model_len, cached.request_tokens) == (32768, 8192 + 16 * (512 + 256))
    assert 8 < cached.speed.first_turn_ms / cached.speed.later_turn_ms < 8704 / 512
    assert uncached.speed.later_turn_ms > uncached.speed.first_turn_ms == cached.speed.first_turn_ms
    assert service(**options, custom_workloads={"agent": {"turns": 2}}).request_tokens == 8192 + 2 * (512 + 256)

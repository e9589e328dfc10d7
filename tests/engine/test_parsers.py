"""The parsers that we infer for public models, against those that vLLM's docs and recipes name.

The chat templates are the publishers' own, from the copies in llama.cpp's source.
"""

import json
import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.template import marks_in
from lab import CHAT_MODEL, ROOT
from lab.engine import VENV, downloaded, engine_environment
from lab.speed import llama
from support.planning import SMALL, service

# The template's name -> the model's type, its tool parser and its reasoning parser.
NAMED = {
    "Qwen-Qwen2.5-7B-Instruct": ("qwen2", "hermes", None),
    "Qwen-QwQ-32B": ("qwen2", "hermes", "deepseek_r1"),
    "Qwen-Qwen3-0.6B": ("qwen3", "hermes", "qwen3"),
    "Qwen3-Coder": ("qwen3_moe", "qwen3_coder", None),
    "Qwen3.5-4B": ("qwen3_5_text", "qwen3_coder", "qwen3"),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama", "llama3_json", None),
    "meta-llama-Llama-3.2-3B-Instruct": ("llama", "llama3_json", None),
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": ("llama", "hermes", None),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("llama", "hermes", None),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral", "mistral", None),
    "Mistral-Small-3.2-24B-Instruct-2506": ("mistral", "mistral", None),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("ministral3", "mistral", "mistral"),
    "ibm-granite-granite-4.0": ("granitemoehybrid", "granite4", None),
    "openai-gpt-oss-120b": ("gpt_oss", "openai", "openai_gptoss"),
    "google-gemma-4-31B-it": ("gemma4_text", "gemma4", "gemma4"),
    "GLM-4.6": ("glm4_moe", "glm45", "glm45"),
    "GLM-4.7-Flash": ("glm4_moe_lite", "glm47", "glm45"),
    "Kimi-K2-Instruct": ("kimi_k2", "kimi_k2", None),
    "Kimi-K2-Thinking": ("kimi_k2", "kimi_k2", "kimi_k2"),
    "MiniMax-M2": ("minimax_m2", "minimax_m2", "minimax_m2"),
    "StepFun3.5-Flash": ("step3p5", "step3p5", "step3p5"),
    "poolside-Laguna-XS.2": ("laguna", "poolside_v1", "poolside_v1"),
    "inclusionai-ling-3.0-flash": ("bailing_hybrid", "ling3", "ling3"),
    "Apertus-8B-Instruct": ("apertus", "apertus", None),
    "LFM2.5-Instruct": ("lfm2", "lfm2", None),
    "openbmb-MiniCPM5-1B": ("llama", "minicpm5", None),
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": ("llama", None, "deepseek_r1"),
    "deepseek-ai-DeepSeek-V3.2": ("deepseek_v32", "deepseek_v32", "deepseek_v3"),
    "deepseek-ai-DeepSeek-V4": ("deepseek_v4", "deepseek_v4", "deepseek_v4"),
    "google-gemma-2-2b-it": ("gemma2", None, None),
    "microsoft-Phi-3.5-mini-instruct": ("phi3", None, None),
}
# Their prompts are written by a library, or their parsers need its tokenizer.
NOT_FROM_THE_TEMPLATE = ("openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512")
WRONG = [
    ("ibm-granite-granite-4.0", "granite", None, "tool"),
    ("Qwen3-Coder", "hermes", None, "tool"),
    ("meta-llama-Llama-3.1-8B-Instruct", "pythonic", None, "tool"),
    ("Qwen-Qwen3-0.6B", "hermes", "granite", "reasoning"),
    ("Qwen-Qwen2.5-7B-Instruct", "hermes", "qwen3", "reasoning"),
]


def template(name):
    if not llama.SOURCE.exists():
        llama.fetch_source()
    return (llama.SOURCE / f"models/templates/{name}.jinja").read_text()


@pytest.mark.parametrize("name", NAMED)
def test_the_inferred_parsers_are_those_that_vllm_names(name):
    planned = service(served=SMALL | {"model_type": NAMED[name][0], "template_marks": marks_in(template(name))})
    assert (planned.tool_parser, planned.reasoning_parser) == NAMED[name][1:]


def test_a_start_accepts_the_parsers_that_fit_and_no_others(tmp_path):
    right = [(name, *row[1:], "") for name, row in NAMED.items() if any(row[1:]) and name not in NOT_FROM_THE_TEMPLATE]
    given = json.dumps([(template(name), *parsers) for name, *parsers, _blamed in (*right, *WRONG)])
    command = [VENV / "bin/python", "-P", ROOT / "tests/support/parser_verdicts.py", downloaded(CHAT_MODEL)]
    output = subprocess.check_output(command, input=given, text=True, env=engine_environment(tmp_path))
    verdicts = zip((*right, *WRONG), json.loads(output.splitlines()[-1]), strict=True)
    assert [(case, found) for case, found in verdicts if "".join(text.split()[1] for text in found) != case[3]] == []

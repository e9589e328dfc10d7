"""Chooses the parsers that find tool calls and thinking in a model's text, from its chat template and architecture.

The rules give vLLM's names. Each engine says what it calls those that it has.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from .._plan.engine import Parsers
from .._plan.resolved_settings import ResolvedSettings
from .._settings.model import Model
from .._settings.service import OFF


class Rule(NamedTuple):
    """It holds if the template has all these marks, and the model's type starts with one of the families."""

    marks: str
    tools: str | None
    # It applies only if the model thinks.
    reasoning: str | None = None
    families: tuple[str, ...] = ("",)


# The first that holds wins.
RULES = (
    Rule("", "openai", "openai_gptoss", ("gpt_oss",)),
    Rule("<|tool_call> <tool_call|>", "gemma4", "gemma4"),
    Rule("<start_function_call>", "functiongemma"),
    Rule("[TOOL_CALLS] [THINK]", "mistral", "mistral"),
    Rule("[TOOL_CALLS]", "mistral"),
    Rule("<|tool_calls_section_begin|> <think>", "kimi_k2", "kimi_k2"),
    Rule("<|tool_calls_section_begin|>", "kimi_k2"),
    Rule("<minimax:tool_call>", "minimax_m2", "minimax_m2"),
    Rule("<seed:tool_call>", "seed_oss", "seed_oss"),
    Rule("<|tools_prefix|>", "apertus"),
    Rule("tools", "lfm2", "qwen3", ("lfm2",)),
    Rule("<function_calls> <functions>", "olmo3", "olmo3", ("olmo",)),
    Rule("<tool_def_sep>", "minicpm5"),
    Rule("<arg_key> <available_tools>", "poolside_v1", "poolside_v1", ("laguna",)),
    Rule("<tool_call> <arg_key>", "ling3", "ling3", ("bailing",)),
    Rule("<tool_call> <arg_key>", "glm47", "glm45", ("glm4_moe_lite", "glm_moe")),
    Rule("<tool_call> <arg_key>", "glm45", "glm45", ("glm",)),
    Rule("<tool_call> <function=", "step3p5", "step3p5", ("step3",)),
    Rule("<tool_call> <function=", "qwen3_coder", "nemotron_v3", ("nemotron",)),
    Rule("<tool_call> <function=", "qwen3_coder", "granite_thinking_parser", ("granite",)),
    Rule("<tool_call> <function=", "qwen3_coder", "qwen3"),
    Rule("<tool_call> <tools>", "granite4", None, ("granite",)),
    Rule("<|tool_call|>", "granite", None, ("granite",)),
    Rule("<tool_call> <tools>", "hermes", "deepseek_r1", ("qwen2",)),
    Rule("<tool_call> <tools>", "hermes", "qwen3", ("qwen3", "smollm3", "llama", "mistral", "mixtral")),
    Rule("tools ipython", "llama3_json", None, ("llama", "mllama")),
    Rule("DSML", "deepseek_v4", "deepseek_v4", ("deepseek_v4",)),
    Rule("DSML", "deepseek_v32", "deepseek_v3", ("deepseek_v3",)),
    # The templates of R1's distillations show the model no tools.
    Rule("<\uff5cAssistant\uff5c> <think>", None, "deepseek_r1", ("qwen", "llama")),
)
# These need no sign that the model thinks. The others would take a whole answer for thinking if it did not.
ALWAYS_SAFE = ("openai_gptoss", "gemma4", "mistral", "kimi_k2")
THINKING_MARKS = {"enable_thinking", "thinking_budget"}
Which = Literal["tool_parser", "reasoning_parser"]


def inferred(model: Model) -> Parsers:
    marks = model.template_marks
    # Mistral's own format has its template in a library.
    built_in = ["[TOOL_CALLS]"] * any(file.path == "tekken.json" for file in model.files)
    found = set(marks.anywhere or built_in)
    thinks = "<think>" in marks.before_answer or bool(THINKING_MARKS & found)
    for rule in RULES:
        if found >= set(rule.marks.split()) and model.model_type.startswith(rule.families):
            return Parsers(rule.tools, rule.reasoning if thinks or rule.reasoning in ALWAYS_SAFE else None)
    return Parsers(None, None)


def choose_parsers(
    resolved: ResolvedSettings, title: str, tool_names: Mapping[str, str], reasoning_names: Mapping[str, str]
) -> Parsers:
    found = inferred(resolved.model)
    return Parsers(
        choose_parser(resolved, "tool_parser", title, tool_names.get(found.tools or "")),
        choose_parser(resolved, "reasoning_parser", title, reasoning_names.get(found.reasoning or "")),
    )


def choose_parser(resolved: ResolvedSettings, key: Which, title: str, fitting: str | None) -> str | None:
    wanted: str | None = getattr(resolved.requested, key)
    if wanted:
        resolved.credit(key)
        return None if wanted == OFF else wanted
    if fitting:
        resolved.explain(key, "model", f"{fitting} fits the model's chat template and architecture.")
    else:
        resolved.explain(key, "model", f"No parser of {title}'s is known to fit the model's chat template.")
    return fitting

"""Finds the markup in a model's chat template, which shows how the model writes tool calls and its thinking."""

from __future__ import annotations

import re

from .._contracts.model import TemplateMarks
from .._contracts.raw import RawJson
from .documents import Documents

# Tags such as <tool_call>, <function= and [TOOL_CALLS], and a few words. Ansible can template none of them.
MARK = re.compile(
    r"""<[^<>\s{}'"=%#/]{2,38}[>=]|\[[A-Z_]{3,30}\]|DSML|\b(?:tools|enable_thinking|thinking_budget|ipython)\b"""
)
MOST_MARKS = 200


def read_template(documents: Documents, tokenizer: RawJson) -> str:
    """Of several, all together. A file comes before the tokenizer's own, as in Transformers."""
    if "chat_template.jinja" in documents.files:
        return documents.read("chat_template.jinja").decode(errors="replace")
    found = tokenizer.get("chat_template") or documents.optional("chat_template.json").get("chat_template") or ""
    named = found if isinstance(found, list) else [{"template": found}]
    return "\n".join(str(one.get("template")) for one in named if isinstance(one, dict))


def marks_in(template: str) -> TemplateMarks:
    def distinct(text: str) -> list[str]:
        return sorted(list(dict.fromkeys(MARK.findall(text)))[:MOST_MARKS])

    return {"anywhere": distinct(template), "before_answer": distinct(template.rpartition("add_generation_prompt")[2])}

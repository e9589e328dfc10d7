"""Runs on vLLM's own Python: python texts.py MODEL prints the benchmark's prompts, as token ids.

They are real text, from the language reference and the library that come with Python.
"""

import colorsys
import inspect
import json
import sys
from pydoc_data.topics import topics

from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def prose(topic):
    """Less the headings, grammar rules and examples."""
    paragraphs = (part for part in topics[topic].split("\n\n") if part[:1].isalpha() and part.endswith("."))
    return " ".join(" ".join(paragraphs).split())


def passage(topic):
    return tokenizer.decode(tokenizer(prose(topic)).input_ids[:120]).rpartition(". ")[0] + "."


def asked(text):
    messages = [{"role": "system", "content": "Be helpful."}, {"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


TASKS = {
    "rag": f"{passage('global')}\n\nWhat does the text say of names listed in that statement? Quote it.",
    "code": f"Rename the function to to_yiq. Reply with the code alone.\n\n{inspect.getsource(colorsys.rgb_to_yiq)}",
    "summary": f"{passage('objects')}\n\nSummarise this text.",
}
running_text = " ".join(prose(topic) for topic in ("objects", "execmodel", "compound", "import", "types", "calls"))
stream = tokenizer(running_text, verbose=False).input_ids
print(json.dumps({"stream": stream, "tasks": {name: asked(text) for name, text in TASKS.items()}}))

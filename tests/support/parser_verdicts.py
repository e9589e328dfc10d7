"""Runs on vLLM's own Python. For each chat template and pair of parsers, it prints what a start would object to.

The tokenizer is that of the folder, with the template's tags added as the model's own would have them.
"""

import json
import re
import sys

from transformers import AutoTokenizer
from vllm.parser.parser_manager import ParserManager

from cpuserve_vllm.patches.parsers import problems


def verdict(template, tools, reasoning):
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    tokenizer.add_tokens(re.findall(r"<[^<>\s'\"=]*(?:\||think|tool_call)[^<>\s'\"=]*>|\[/?[A-Z_]{3,}\]", template))
    tokenizer.add_tokens(["<|python_tag|>", "<assistant>", "<|tool_call_start|>", "<|tool_call_end|>"])
    parser = ParserManager.get_parser(tools, reasoning, enable_auto_tools=True)
    ends = tokenizer.convert_tokens_to_ids(["<|eot_id|>", "<|end_of_text|>", "<|tool_response>"])
    return list(problems(parser, tokenizer, template, ends))


print(json.dumps([verdict(*case) for case in json.load(sys.stdin)]))

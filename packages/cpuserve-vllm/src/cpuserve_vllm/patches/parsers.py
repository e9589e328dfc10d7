"""Ends a start whose parsers cannot read what the model's own chat template writes, and mends one case of thinking.

A template writes earlier turns as the model was trained to write them. So it shows what a tool call looks like, and no
small model has to decide to make one. This goes when vLLM makes that check itself.

A whole answer is taken for thinking though the prompt has closed the thinking already, as /no_think does for SmolLM3.
That part goes when vLLM looks at the prompt for a whole answer, as it does for a streamed one.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from . import middleware

NAME, ARGUMENTS = "get_weather", {"city": "Oslo"}
THOUGHT, ANSWER = "It is winter.", "Cold."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}}
TOOLS = [{"type": "function", "function": {"name": NAME, "description": "The weather", "parameters": PARAMETERS}}]
QUESTION = [{"role": "user", "content": "How is it outside?"}]
# Mistral's templates take only ids of nine characters.
CALL = {"id": "123456789", "type": "function", "function": {"name": NAME, "arguments": ARGUMENTS}}


def register() -> None:
    if not middleware.is_the_server():
        return
    from vllm.parser.abstract_parser import DelegatingParser
    from vllm.renderers.online_renderer import OnlineRenderer

    warm_up = OnlineRenderer.warmup

    def warm_up_and_check(server: Any) -> None:
        warm_up(server)
        for problem in _problems_of(server):
            raise ValueError(problem)

    OnlineRenderer.warmup = warm_up_and_check  # type: ignore[assignment]
    DelegatingParser.set_prompt_token_ids = note_the_prompt  # type: ignore[assignment]


def note_the_prompt(parser: Any, prompt_token_ids: Sequence[int]) -> None:
    if parser.model_tokenizer.decode(list(prompt_token_ids[-6:])).rstrip().endswith("</think>"):
        parser.extract_reasoning = lambda output, _request: (None, output)


def _problems_of(server: Any) -> Iterator[str]:
    from vllm.renderers.hf import HfRenderer, resolve_chat_template

    tokenizer, config = server.renderer.tokenizer, server.model_config
    # The others write their prompts in code, and each has one parser.
    if server.parser and tokenizer and isinstance(server.renderer, HfRenderer) and not server.use_harmony:
        template = resolve_chat_template(tokenizer, server.chat_template, TOOLS, model_config=config)
        ends = config.try_get_generation_config().get("eos_token_id")
        yield from problems(server.parser, tokenizer, template or "", ends if isinstance(ends, list) else [ends])


def problems(parser: Any, tokenizer: Any, template: str, ends: Sequence[int]) -> Iterator[str]:
    """Nothing can be said of a parser where the template does not write what it is for."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    def written(tools: Any, **turn: object) -> str:
        """What the model would generate for that turn."""
        options = {"tools": tools, "chat_template": template, "tokenize": False}
        try:
            prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, **options)
            whole = tokenizer.apply_chat_template([*QUESTION, {"role": "assistant", "content": "", **turn}], **options)
        except Exception:  # a template may raise anything at a turn that it was not made for
            return ""
        shared = os.path.commonprefix([prompt, whole])  # noqa: RUF071 - they are no paths
        if shared == prompt:
            return str(whole[len(prompt) :])
        # They part at the thinking, perhaps inside a tag. A tool call that follows is still as the model writes it.
        return str(whole[len(shared.rpartition("<")[0]) :]) if tools else ""

    def parsed(kind: Any, text: str, tools: Any) -> Any:
        request = ChatCompletionRequest.model_validate({"messages": QUESTION, "tools": tools})
        reader = kind(tokenizer, request.tools)
        request = reader.adjust_request(request)
        all_ids = tokenizer.encode(text, add_special_tokens=False)
        ids = list(takewhile(lambda token: token not in (*ends, tokenizer.eos_token_id), all_ids))
        reader.set_prompt_token_ids([])
        output = tokenizer.decode(ids, skip_special_tokens=request.skip_special_tokens)
        return reader.parse(output, request, enable_auto_tools=True, model_output_token_ids=ids)

    if parser.tool_parser_cls and NAME in (text := written(TOOLS, tool_calls=[CALL])):
        calls = parsed(type("ToolsAlone", (parser,), {"reasoning_parser_cls": None}), text, TOOLS)[2] or []
        # An earlier call may have its id behind its name, which the model does not write.
        if not any(call.name.startswith(NAME) and ARGUMENTS["city"] in call.arguments for call in calls):
            yield f"The tool parser does not fit this model, which writes a call as {text!r}."
    text = written(None, content=ANSWER, reasoning=THOUGHT, reasoning_content=THOUGHT)
    if parser.reasoning_parser_cls and ANSWER in text and (THOUGHT in text or "think" not in template.lower()):
        answer = parsed(parser, text, None)[1] or ""
        if ANSWER not in answer or THOUGHT in answer:
            yield f"The reasoning parser does not fit this model, which writes an answer as {text!r}."

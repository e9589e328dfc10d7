"""OpenAI's routes, requests and answers, which every engine speaks. /classify is an addition in the same style.

The action `probe` works without pydantic, so this file must too.
"""

from __future__ import annotations

import base64
import io
import wave

from ...module_utils._contracts.interface import FORM_BOUNDARY, Api, NumbersAnswer, Request, TextAnswer

TEXT_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses")
EMBEDDING_ROUTES = ("/v1/embeddings",)
AUDIO_ROUTES = ("/v1/audio/transcriptions", "/v1/audio/translations")
QUESTION = "What is the capital of France?"
# Sampled, not greedy: the sampler is compiled separately, and can fail where greedy decoding works.
SAMPLING = {"max_tokens": 16, "temperature": 0.3, "top_p": 0.9}


def proof(api: Api) -> Request:
    """The request that a replica must answer before a change counts as good."""
    if api == "transcription":
        return {"path": AUDIO_ROUTES[0], "body": {}, "form": _silent_recording()}
    requests: dict[Api, Request] = {
        "chat": {
            "path": "/v1/chat/completions",
            "body": {"messages": [{"role": "user", "content": QUESTION}], **SAMPLING},
        },
        "completion": {"path": "/v1/completions", "body": {"prompt": "The capital of France is", **SAMPLING}},
        "embedding": {"path": "/v1/embeddings", "body": {"input": QUESTION}},
        "classify": {"path": "/classify", "body": {"input": QUESTION}},
    }
    return requests[api]


def answer(api: Api) -> TextAnswer | NumbersAnswer:
    """Where the answer to that request stands in the reply."""
    if api in ("embedding", "classify"):
        return {"kind": "numbers", "numbers_at": "data.0.embedding" if api == "embedding" else "data.0.probs"}
    if api == "transcription":
        return TextAnswer(
            kind="text", text_at=["text"], length_at="usage.seconds", ending_at="usage.type", good_endings=["duration"]
        )
    # A reasoning model may spend the whole of a short answer on thinking.
    in_chat = ["choices.0.message.content", "choices.0.message.reasoning", "choices.0.message.reasoning_content"]
    return {
        "kind": "text",
        "text_at": in_chat if api == "chat" else ["choices.0.text"],
        "length_at": "usage.completion_tokens",
        "ending_at": "choices.0.finish_reason",
        "good_endings": ["stop", "length"],
    }


def _silent_recording() -> str:
    sound = io.BytesIO()
    with wave.open(sound, "wb") as recording:
        recording.setparams((1, 2, 16_000, 0, "NONE", ""))
        recording.writeframes(bytes(64))
    parts = {
        '"language"': b"en",
        '"max_completion_tokens"': b"4",
        '"file"; filename="silence.wav"': sound.getvalue(),
    }
    start = f"--{FORM_BOUNDARY}\r\nContent-Disposition: form-data; name="
    form = b"".join(f"{start}{name}\r\n\r\n".encode() + value + b"\r\n" for name, value in parts.items())
    return base64.b64encode(form + f"--{FORM_BOUNDARY}--\r\n".encode()).decode()


def smallest_request(api: Api) -> Request:
    if api == "transcription":
        return proof(api)
    if api in ("embedding", "classify"):
        return {"path": proof(api)["path"], "body": {"input": "."}}
    return {"path": "/v1/completions", "body": {"prompt": ".", "max_tokens": 1}}

"""All that a host, a gateway or a report needs to know of a running vLLM, as data.

The action `probe` works without pydantic, so this file and those that it imports must too.
"""

from __future__ import annotations

import base64
import io
import wave
from typing import get_args

from ....module_utils._contracts.interface import (
    FORM_BOUNDARY,
    Api,
    AssumedInterfaces,
    Interface,
    MetricNames,
    NumbersAnswer,
    Request,
    TextAnswer,
)
from .interface_load import load_generator
from .interface_logs import log_patterns

_TOKENIZER = ("/tokenize", "/detokenize")
_GENERATING = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
    *_TOKENIZER,
)
_POOLING = ("/v1/rerank", "/rerank", "/v2/rerank", "/v1/score", "/score", "/pooling", *_TOKENIZER)
# tests/plugin/test_routes.py holds these against vLLM's own list, and names those that stay closed.
ROUTES: dict[Api, tuple[str, ...]] = {
    "chat": _GENERATING,
    "completion": _GENERATING,
    "embedding": ("/v1/embeddings", "/v2/embed", *_POOLING),
    "classify": ("/classify", *_POOLING),
    "transcription": ("/v1/audio/transcriptions", "/v1/audio/translations"),
}
METRICS: MetricNames = {
    "prompt_tokens": "vllm:prompt_tokens_total",
    "generated_tokens": "vllm:generation_tokens_total",
    "finished_requests": "vllm:request_success_total",
    "steps": "vllm:iteration_tokens_total_count",
    "running": "vllm:num_requests_running",
    "waiting": "vllm:num_requests_waiting",
    "kv_used_share": "vllm:kv_cache_usage_perc",
    "preemptions": "vllm:num_preemptions_total",
    "prefix_hit_tokens": "vllm:prefix_cache_hits_total",
    "prefix_query_tokens": "vllm:prefix_cache_queries_total",
    "disk_hit_tokens": "vllm:external_prefix_cache_hits_total",
    "disk_reload_seconds": "cpuserve_disk_cache_reload_seconds",
    "first_token_seconds": "vllm:time_to_first_token_seconds",
    "per_token_seconds": "vllm:inter_token_latency_seconds",
    "prompt_lengths": "vllm:request_prompt_tokens",
    "answer_lengths": "vllm:request_generation_tokens",
}
QUESTION = "What is the capital of France?"
# Sampled, not greedy: the sampler is compiled separately, and can fail where greedy decoding works.
SAMPLING = {"max_tokens": 16, "temperature": 0.3, "top_p": 0.9}


def interface_for(api: Api) -> Interface:
    return {
        "health_path": "/health",
        "metrics_path": "/metrics",
        "routes": list(ROUTES[api]),
        "proof": _proof(api),
        "answer": _answer(api),
        "metrics": METRICS.copy(),
        "labelled_metrics": {
            "ended_by_length": {"name": METRICS["finished_requests"], "labels": {"finished_reason": "length"}},
            "bad_requests": {"name": "http_requests_total", "labels": {"status": "4xx", "method": "POST"}},
        },
        # vLLM says "gpu" for the cache that the model computes on, even on a CPU.
        "cache_report": {
            "metric": "vllm:cache_config_info",
            "kv_blocks_label": "num_gpu_blocks",
            "block_size_label": "block_size",
        },
        # An engine core computes only if it has no workers. With workers, it spins while it waits for them.
        "hang_test": {"request": _smallest_request(api), "computing_processes": ["Worker", "Engine"]},
        "logs": log_patterns(),
        "load_generator": load_generator(api),
    }


def assumed_interfaces() -> AssumedInterfaces:
    """For hosts, whose stored plans may be those of release 0.1.0. Such a plan has no interface, and means vLLM."""
    return {api: interface_for(api) for api in get_args(Api) if api != "transcription"}


def _proof(api: Api) -> Request:
    if api == "transcription":
        return {"path": ROUTES[api][0], "body": {}, "form": _silent_recording()}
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


def _answer(api: Api) -> TextAnswer | NumbersAnswer:
    if api in ("embedding", "classify"):
        return {"kind": "numbers", "numbers_at": "data.0.embedding" if api == "embedding" else "data.0.probs"}
    if api == "transcription":
        return TextAnswer(
            kind="text", text_at=["text"], length_at="usage.seconds", ending_at="usage.type", good_endings=["duration"]
        )
    # A reasoning model may spend the whole of a short answer on thinking.
    in_chat = ["choices.0.message.content", "choices.0.message.reasoning"]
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


def _smallest_request(api: Api) -> Request:
    if api == "transcription":
        return _proof(api)
    if api in ("embedding", "classify"):
        return {"path": _proof(api)["path"], "body": {"input": "."}}
    return {"path": "/v1/completions", "body": {"prompt": ".", "max_tokens": 1}}

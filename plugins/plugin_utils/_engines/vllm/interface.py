"""All that a host, a gateway or a report needs to know of a running vLLM, as data.

The action `probe` works without pydantic, so this file and those that it imports must too.
"""

from __future__ import annotations

from typing import get_args

from ....module_utils._contracts.interface import (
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

ROUTES = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
    *("/v1/embeddings", "/v1/rerank", "/v1/score", "/classify", "/tokenize", "/detokenize"),
)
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
        "routes": list(ROUTES),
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
    return {api: interface_for(api) for api in get_args(Api)}


def _proof(api: Api) -> Request:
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
    # A reasoning model may spend the whole of a short answer on thinking.
    in_chat = ["choices.0.message.content", "choices.0.message.reasoning"]
    return {
        "kind": "text",
        "text_at": in_chat if api == "chat" else ["choices.0.text"],
        "length_at": "usage.completion_tokens",
        "ending_at": "choices.0.finish_reason",
        "good_endings": ["stop", "length"],
    }


def _smallest_request(api: Api) -> Request:
    if api in ("embedding", "classify"):
        return {"path": _proof(api)["path"], "body": {"input": "."}}
    return {"path": "/v1/completions", "body": {"prompt": ".", "max_tokens": 1}}

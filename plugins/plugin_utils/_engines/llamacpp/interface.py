"""All that a host, a gateway or a report needs to know of a running llama-server, as data."""

from __future__ import annotations

from ....module_utils._contracts.interface import Api, Interface, LogPatterns
from .. import openai, relayed

CAUSES = (
    (r"unknown (model architecture|pre-tokenizer)|invalid ggml type", "unsupported_model",
     "this version of llama.cpp does not know the model's architecture or quantisation. Choose another file"),
    (r"not within the file bounds|failed to load GGUF split", "model_files",
     "a file of the model is damaged. Deploy with vllm_verify_models"),
    (r"failed to allocate", "out_of_memory", "out of memory. Lower vllm_kv_cache_space"),
    (r"chat template parsing error", "chat_template",
     "it cannot read the model's chat template. Add --chat-template-file to vllm_extra_args"),
)  # fmt: skip


def log_patterns() -> LogPatterns:
    return {
        # As in "0.01.234.567 I ".
        "line_prefix": r"([\d.]+ [DIWE] )?",
        "causes": [{"pattern": pattern, "code": code, "text": text} for pattern, code, text in CAUSES],
        "slow_signs": [],
    }


def interface_for(api: Api) -> Interface:
    metrics = relayed.metrics("llamacpp:requests_processing", "llamacpp:requests_deferred")
    return {
        "health_path": "/health",
        "metrics_path": "/metrics",
        "routes": [*openai.TEXT_ROUTES, "/v1/messages", "/v1/messages/count_tokens"],
        "proof": openai.proof(api),
        "answer": openai.answer(api),
        "metrics": metrics | {"steps": "llamacpp:n_decode_total"},
        "labelled_metrics": relayed.LABELLED_METRICS,
        "cache_report": {"page": "/props", "factors": ["total_slots", "default_generation_settings.n_ctx"]},
        "hang_test": {"request": openai.smallest_request(api), "computing_processes": ["llama-server"]},
        "logs": log_patterns(),
        "load_generator": relayed.load_generator(),
    }

"""For every engine that runs behind our relay: the files that it needs, its metrics and its load generator."""

from __future__ import annotations

from ...module_utils._contracts.interface import LabelledMetrics, LoadGenerator, MetricNames
from .hosting import copies_from_our_package, source_files

LABELLED_METRICS: LabelledMetrics = {
    "ended_by_length": {"name": "", "labels": {}},
    "bad_requests": {"name": "cpuserve_engine_requests_total", "labels": {"status": "400"}},
}


def relay_files() -> dict[str, str]:
    return source_files("cpuserve_relay.py", "cpuserve_meter.py", "cpuserve_load.py") | copies_from_our_package()


def metrics(running: str, waiting: str = "") -> MetricNames:
    """Only the engine itself knows which requests it is computing, or how full its cache is."""
    return {
        "prompt_tokens": "cpuserve_engine_prompt_tokens_total",
        "generated_tokens": "cpuserve_engine_answer_tokens_total",
        "finished_requests": "cpuserve_engine_requests_total",
        "running": running,
        "waiting": waiting,
        "kv_used_share": "",
        "preemptions": "",
        "prefix_hit_tokens": "cpuserve_engine_cached_tokens_total",
        "prefix_query_tokens": "cpuserve_engine_prompt_tokens_total",
        "first_token_seconds": "cpuserve_engine_first_token_seconds",
        "per_token_seconds": "cpuserve_engine_token_seconds",
        "prompt_lengths": "cpuserve_engine_prompt_length",
        "answer_lengths": "cpuserve_engine_answer_length",
    }


def load_generator() -> LoadGenerator:
    names = ("url", "seed", "report", "concurrency", "requests", "own_tokens", "prefix_tokens", "prefixes")
    return {
        "name": "The load generator",
        "program": "from cpuserve_load import main; main()",
        "env": {},
        "api_key_variable": "API_KEY",
        "arguments": ["model=$served_name", *(f"{name}=${name}" for name in (*names, "output_tokens"))],
        "one_prefix_arguments": [],
        "many_prefix_arguments": [],
        "inherited_arguments": [],
        "sized_request": {
            "path": "/v1/completions",
            "body": {"ignore_eos": True},
            "prompt_field": "prompt",
            "answer_length_field": "max_tokens",
        },
    }

"""Turns what an earlier release stored into today's form, as it is read. The files themselves stay as they are.

The watchdog imports a copy of this file on the host, so at run time it imports nothing of ours.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from .gateway import GatewayState
    from .interface import Api, Interface, LoadGenerator, Request
    from .load import CapacityRecord
    from .raw import RawJson
    from .record import Record


def upgrade_record(stored: RawJson) -> Record:
    """Each service is taken alone, because a newer record carries over those that its run did not list."""
    plan = stored["plan"]
    nodes = [{"reserved_bytes": 0, "reserved_cores": [], **node} for node in plan["nodes"]]
    services = {name: _service(service) for name, service in plan["services"].items()}
    # Every runtime had a virtual environment's layout. Our code lay in it, or in an add-on with an overlay's layout.
    uses = {
        name: {"kind": "venv", "overlay": own.get("addon", own["runtime"]), **own}
        for name, own in stored["uses"].items()
    }
    upgraded = {"uses": uses, "plan": {**plan, "nodes": nodes, "services": services}}
    return cast("Record", {"lists_downloads": False, **stored, **upgraded})


def upgrade_gateway(stored: RawJson) -> GatewayState:
    def member(old: RawJson) -> RawJson:
        return {**old, "offers": list(map(_offer, old["offers"]))}

    # Only a fleet gateway has members.
    fleet = {"members": {host: member(old) for host, old in stored["members"].items()}} if "members" in stored else {}
    return cast("GatewayState", {**stored, **fleet})


def upgrade_capacity(stored: RawJson) -> CapacityRecord:
    no_disk_tier = {"disk_hit_share": None, "disk_reload_ms": None}
    ladders = {name: [{**no_disk_tier, **load} for load in stored[name]] for name in ("prompts", "concurrency")}
    return cast("CapacityRecord", {**stored, **ladders})


def _service(stored: RawJson) -> RawJson:
    words = [word.partition("=") for word in stored["instances"][0]["args"]]
    flags = {flag: value for flag, _, value in words}
    tools = flags.get("--tool-call-parser") or flags.get("--tool_parser")
    stored = {"tool_parser": tools, "reasoning_parser": flags.get("--reasoning-parser") or None, **stored}
    if "interface" in stored:
        return {key: value for key, value in stored.items() if key != "held_back"}
    return {
        "engine": "vllm",
        "interface": _first_interface(stored["api"]),
        "weight_format": "native",
        "speculation": "off",
        "draft": None,
        "adapters": {},
        "takes_media": False,
        "packages": [],
        **stored,
    }


def _offer(stored: RawJson) -> RawJson:
    return {
        "routes": _first_routes(stored["api"]),
        "state": "present",
        "takes_media": False,
        "model": stored.get("embeds_with"),
        **{key: value for key, value in stored.items() if key != "embeds_with"},
    }


# The first release ran only vLLM, and stored no interface. The rest of this file describes the engines that it
# installed, so it must not follow later versions of vLLM.


def _first_routes(api: Api) -> list[str]:
    generating = "/v1/chat/completions /v1/completions /v1/responses /v1/messages /v1/messages/count_tokens"
    pooling = "/v1/rerank /rerank /v2/rerank /v1/score /score /pooling"
    own = {"embedding": f"/v1/embeddings /v2/embed {pooling}", "classify": f"/classify {pooling}"}.get(api, generating)
    return [*own.split(), "/tokenize", "/detokenize"]


def _first_interface(api: Api) -> Interface:
    question, pools = "What is the capital of France?", api in ("embedding", "classify")
    path = {"embedding": "/v1/embeddings", "classify": "/classify"}.get(api, "/v1/completions")
    sampling = {"max_tokens": 16, "temperature": 0.3, "top_p": 0.9}
    proof: Request = {"path": path, "body": {"input": question} if pools else {"prompt": question, **sampling}}
    text_at = ["choices.0.text"]
    if api == "chat":
        messages = [{"role": "user", "content": question}]
        proof = {"path": "/v1/chat/completions", "body": {"messages": messages, **sampling}}
        text_at = ["choices.0.message.content", "choices.0.message.reasoning"]
    return {
        "health_path": "/health",
        "metrics_path": "/metrics",
        "routes": _first_routes(api),
        "proof": proof,
        "answer": {"kind": "numbers", "numbers_at": "data.0.embedding" if api == "embedding" else "data.0.probs"}
        if pools
        else {
            "kind": "text",
            "text_at": text_at,
            "length_at": "usage.completion_tokens",
            "ending_at": "choices.0.finish_reason",
            "good_endings": ["stop", "length"],
        },
        "metrics": {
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
        },
        "labelled_metrics": {
            "ended_by_length": {"name": "vllm:request_success_total", "labels": {"finished_reason": "length"}},
            "bad_requests": {"name": "http_requests_total", "labels": {"status": "4xx", "method": "POST"}},
        },
        "cache_report": {
            "metric": "vllm:cache_config_info",
            "kv_blocks_label": "num_gpu_blocks",
            "block_size_label": "block_size",
        },
        "hang_test": {
            "request": {"path": path, "body": {"input": "."} if pools else {"prompt": ".", "max_tokens": 1}},
            "computing_processes": ["Worker", "Engine"],
        },
        # With no causes of its own, a failed start is explained by the engine's first error.
        "logs": {
            "line_prefix": r"(\([\w-]+ pid=\d+\) |\[rank\d+\]: )*((INFO|WARNING|ERROR) [\d-]+ [\d:]+ \[[^\]]+\] )?",
            "causes": [],
            "slow_signs": [],
        },
        "load_generator": None if api == "classify" else _first_load_generator(path, embeds=pools),
    }


_FIRST_LOAD_PROGRAM = """\
import json, os, sys
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from vllm.entrypoints.cli.main import main
for line in sys.stdin:
    sys.argv = ["vllm", "bench", "serve", *json.loads(line)]
    main()
    print(file=replies, flush=True)
"""


def _first_load_generator(path: str, embeds: bool) -> LoadGenerator:
    arguments = (
        f"--backend={'openai-embeddings' if embeds else 'openai'} --endpoint={path} --model=$model_folder "
        "--served-model-name=$served_name --base-url=$url --insecure --seed=$seed --max-concurrency=$concurrency "
        f"--num-prompts=$requests {'' if embeds else '--ignore-eos'} --disable-tqdm --save-result --save-detailed "
        "--result-filename=$report"
    )
    one_prefix = (
        "--dataset-name=random --random-input-len=$own_tokens --random-prefix-len=$prefix_tokens "
        "--random-output-len=$output_tokens"
    )
    many_prefixes = (
        "--dataset-name=prefix_repetition --prefix-repetition-suffix-len=$own_tokens "
        "--prefix-repetition-num-prefixes=$prefixes --prefix-repetition-prefix-len=$prefix_tokens "
        "--prefix-repetition-output-len=$output_tokens"
    )
    quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    return {
        "name": "vllm bench serve",
        "program": _FIRST_LOAD_PROGRAM,
        "env": {**quiet, "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"},
        "api_key_variable": "OPENAI_API_KEY",
        "arguments": arguments.split(),
        "one_prefix_arguments": one_prefix.split(),
        "many_prefix_arguments": many_prefixes.split(),
        "inherited_arguments": ["--trust-remote-code", "--tokenizer=", "--tokenizer-mode="],
        "sized_request": {
            "path": path,
            "body": {} if embeds else {"ignore_eos": True},
            "prompt_field": "input" if embeds else "prompt",
            "answer_length_field": None if embeds else "max_tokens",
        },
    }

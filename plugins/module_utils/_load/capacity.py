"""Takes one drained replica to its limits and past them, and keeps the record on the host."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import read_record, to_json, write_text
from .._service import configs, gateway
from .._service.proof import Endpoint
from .._service.rollout import Rollout
from .._service.rotation import Rotation
from .._system import systemd
from .generator import Load, load_generator
from .meter import SPARE_TOKENS, Meter, workload_load

FORMAT_VERSION = 1
SHORTEST_PROMPT = 128
SHORT_ANSWER = 16
ANSWER_SECONDS = 7200
ANY_TOKEN = 100
LIMITS = ("overflow", "queue_length", "queue_timeout", "max_request_size")


def read_capacity(service: str) -> dict[str, Any] | None:
    return read_record(paths.CAPACITY / f"{service}.json", FORMAT_VERSION)


def basis(record: Mapping[str, Any], name: str) -> dict[str, Any]:
    """What a capacity record holds for. A change of any part outdates it."""
    service, uses = record["plan"]["services"][name], record["uses"][name]
    listener = (gateway.read_state(paths.HOST_GATEWAY) or {}).get("listener", {})
    return {
        "the model": service["model"],
        "the vLLM version": uses["version"],
        "the hardware": record["plan"]["host"],
        "the workload": service["traffic"],
        "the engine's settings": record["fingerprints"][service["instances"][0]["name"]],
        "the gateway's limits": {key: listener.get(key) for key in LIMITS},
    }


def record_capacity(
    record: Mapping[str, Any], name: str, front: Endpoint, seed: int, rollout: Rollout
) -> dict[str, Any]:
    service, progress = record["plan"]["services"][name], rollout.progress
    instance = service["instances"][0]
    unit, engine = paths.engine_unit(instance["name"]), Endpoint.local(instance["port"])
    if engine.request("/health")[0] != 200:
        raise OperatorError(f"{instance['name']} is not running. Deploy it as present or drained, and run again.")
    start = systemd.show(unit)["InvocationID"]
    with rollout.restoring(), load_generator(service, record["uses"][name], seed) as generator:
        Rotation(rollout.drain_timeout, progress).take_out(instance["name"])
        meter = Meter(generator, engine.url, {**service, "instances": [instance]}, {}, progress)
        found: dict[str, Any] = {"idle_memory_bytes": meter.memory(), "prompts": [], "concurrency": []}
        meter.warm_up()
        for ladder, load in _steps(service):
            if systemd.show(unit)["InvocationID"] == start:
                found[ladder].append(meter.measure(load))
        found |= _edges(engine, front, service, progress)
        found["survived"] = systemd.show(unit)["InvocationID"] == start
    found |= {
        "format_version": FORMAT_VERSION,
        "date": time.strftime("%Y-%m-%d", time.gmtime()),
        "config": configs.linked(configs.CURRENT),
        "basis": basis(record, name),
    }
    write_text(paths.CAPACITY / f"{name}.json", to_json(found))
    return {"changed": True, "capacity": found}


def _steps(service: Mapping[str, Any]) -> Iterator[tuple[str, Load]]:
    limit, typical = service["instances"][0]["max_requests"], workload_load(service, 1, 1)
    answer = min(SHORT_ANSWER, typical.output_tokens)
    longest = Load(1, 1, max(1, service["max_model_len"] - SPARE_TOKENS - answer), answer)
    size = SHORTEST_PROMPT
    while size < longest.input_tokens:
        yield "prompts", replace(longest, input_tokens=size)
        size *= 2
    yield "prompts", longest
    for count in sorted({1, max(1, limit // 2), limit, 2 * limit}):
        yield "concurrency", replace(typical, concurrency=count, requests=count)
    yield "concurrency", replace(longest, concurrency=limit, requests=limit)


def _edges(engine: Endpoint, front: Endpoint, service: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """Prompts go as token ids, so that their lengths are exact."""
    progress("trying requests at and over the limits")
    length, embeds = service["max_model_len"], service["api"] == "embedding"
    path, key = ("/v1/embeddings", "input") if embeds else ("/v1/completions", "prompt")

    def send(prompt: int, answer: int = 1) -> tuple[int, str]:
        more = {} if embeds else {"max_tokens": answer, "ignore_eos": True}
        return engine.request(path, {key: [ANY_TOKEN] * prompt, **more}, ANSWER_SECONDS)

    size_limit = (gateway.read_state(paths.HOST_GATEWAY) or {})["size_limit"]
    replies = {f"A prompt of {length + 1} tokens": send(length + 1)}
    if not embeds:
        replies[f"A prompt of {length - 4} tokens that asks for 16 more"] = send(length - 4, 16)
    replies[f"A body of over {size_limit} bytes"] = front.request(path, {key: "." * size_limit})
    return {
        "largest_prompt": next((size for size in (length, length - 1) if send(size)[0] == 200), None),
        "oversize": [
            {"request": sent, "status": status, "body": _gist(text)} for sent, (status, text) in replies.items()
        ],
    }


def _gist(text: str) -> str:
    """An error as it came; of an answer, the parts that tell a client that it was cut."""
    try:
        reply = json.loads(text)
        usage = {"completion_tokens": reply["usage"]["completion_tokens"]}
        return json.dumps({"choices": [{"finish_reason": reply["choices"][0]["finish_reason"]}], "usage": usage})
    except (ValueError, LookupError, TypeError):
        return text[:1000]

"""Takes one drained replica to its limits and past them, and keeps the record on the host."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import read_record, to_json, write_text
from .._contracts.interface import Interface, SizedRequest
from .._contracts.load import CAPACITY_FORMAT_VERSION, CapacityRecord, CapacityResult, MeasuredLoad, OversizeReply
from .._contracts.plan import Service
from .._contracts.record import Record
from .._contracts.upgrade import upgrade_capacity
from .._gateway.files import read_state
from .._gateway.rotation import Rotation
from .._service import configs
from .._service.proof import value_at
from .._service.rollout import Rollout
from .._system import systemd
from .._system.endpoint import Endpoint
from .generator import Load, generator_of, load_generator
from .meter import SPARE_TOKENS, Meter, workload_load

SHORTEST_PROMPT = 128
SHORT_ANSWER = 16
ANSWER_SECONDS = 7200
ANY_TOKEN = 100
LIMITS = ("overflow", "queue_length", "queue_timeout", "max_request_size")


def read_capacity(service: str) -> CapacityRecord | None:
    stored = read_record(paths.CAPACITY / f"{service}.json", CAPACITY_FORMAT_VERSION)
    return upgrade_capacity(stored) if stored else None


def basis(record: Record, name: str) -> dict[str, object]:
    """What a capacity record holds for. A change of any part outdates it. The names are stored, so they must stay."""
    service, uses = record["plan"]["services"][name], record["uses"][name]
    state = read_state(paths.HOST_GATEWAY)
    listener: Mapping[str, object] = state["listener"] if state else {}
    return {
        "the model": service["model"],
        "the vLLM version": uses["version"],
        "the hardware": record["plan"]["host"],
        "the workload": service["traffic"],
        "the engine's settings": record["fingerprints"][service["instances"][0]["name"]],
        "the gateway's limits": {key: listener.get(key) for key in LIMITS},
    }


def record_capacity(record: Record, name: str, front: Endpoint, seed: int, rollout: Rollout) -> CapacityResult:
    """``front`` is the host's gateway. The load itself goes straight to the service's first replica."""
    service, progress = record["plan"]["services"][name], rollout.progress
    instance, interface = service["instances"][0], service["interface"]
    unit, engine = paths.engine_unit(instance["name"]), Endpoint.local(instance["port"])
    if engine.request(interface["health_path"])[0] != 200:
        raise OperatorError(f"{instance['name']} is not running. Deploy it as present or drained, and run again.")
    start = systemd.show(unit)["InvocationID"]

    def has_survived() -> bool:
        return systemd.show(unit)["InvocationID"] == start

    with rollout.restoring(), load_generator(service, interface, record["uses"][name], seed) as generator:
        Rotation(rollout.drain_timeout, progress).take_out(instance["name"])
        meter = Meter(generator, engine.url, {**service, "instances": [instance]}, interface, {}, progress)
        idle_memory = meter.memory()
        meter.warm_up()
        ladders: dict[str, list[MeasuredLoad]] = {"prompts": [], "concurrency": []}
        for ladder, load in capacity_steps(service):
            if has_survived():
                ladders[ladder].append(meter.measure(load))
        progress("trying requests at and over the limits")
        oversize = _oversize_replies(engine, front, service["max_model_len"], interface)
        largest_prompt = _largest_prompt(engine, service["max_model_len"], interface)
        survived = has_survived()
    found: CapacityRecord = {
        "format_version": CAPACITY_FORMAT_VERSION,
        "date": time.strftime("%Y-%m-%d", time.gmtime()),
        "config": configs.linked(configs.CURRENT),
        "basis": basis(record, name),
        "idle_memory_bytes": idle_memory,
        "prompts": ladders["prompts"],
        "concurrency": ladders["concurrency"],
        "largest_prompt": largest_prompt,
        "oversize": oversize,
        "survived": survived,
    }
    write_text(paths.CAPACITY / f"{name}.json", to_json(found))
    return {"changed": True, "capacity": found}


def capacity_steps(service: Service) -> Iterator[tuple[str, Load]]:
    """Two ladders of loads: one request with ever longer prompts, and then ever more requests at once."""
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


def _send(engine: Endpoint, request: SizedRequest, prompt_tokens: int, answer_tokens: int = 1) -> tuple[int, str]:
    body: dict[str, object] = {**request["body"], request["prompt_field"]: [ANY_TOKEN] * prompt_tokens}
    if request["answer_length_field"]:
        body[request["answer_length_field"]] = answer_tokens
    return engine.request(request["path"], body, ANSWER_SECONDS)


def _largest_prompt(engine: Endpoint, length: int, interface: Interface) -> int | None:
    """A model that generates needs one of its tokens for the answer."""
    request = generator_of(interface)["sized_request"]
    return next((size for size in (length, length - 1) if _send(engine, request, size)[0] == 200), None)


def _oversize_replies(engine: Endpoint, front: Endpoint, length: int, interface: Interface) -> list[OversizeReply]:
    request = generator_of(interface)["sized_request"]
    replies = {f"A prompt of {length + 1} tokens": _send(engine, request, length + 1)}
    if request["answer_length_field"]:
        replies[f"A prompt of {length - 4} tokens that asks for 16 more"] = _send(engine, request, length - 4, 16)
    if state := read_state(paths.HOST_GATEWAY):
        too_large = {request["prompt_field"]: "." * state["size_limit"]}
        replies[f"A body of over {state['size_limit']} bytes"] = front.request(request["path"], too_large)
    return [
        {"request": sent, "status": status, "body": _gist(text, interface)} for sent, (status, text) in replies.items()
    ]


def _gist(text: str, interface: Interface) -> str:
    """An error as it came; of an answer, only the parts that tell a client that it was cut short."""
    shape = interface["answer"]
    try:
        reply = json.loads(text)
    except ValueError:
        reply = None
    if shape["kind"] != "text" or value_at(reply, shape["length_at"]) is None:
        return text[:1000]
    return json.dumps(_only(reply, [shape["ending_at"].split("."), shape["length_at"].split(".")]))


def _only(document: object, places: list[list[str]]) -> object:
    """Parsed JSON, without all that does not lie on the way to one of the places."""

    def below(step: object) -> list[list[str]]:
        return [place[1:] for place in places if place[:1] == [str(step)]]

    if isinstance(document, dict):
        return {key: _only(value, below(key)) for key, value in document.items() if below(key)}
    if isinstance(document, list):
        return [_only(item, below(index)) for index, item in enumerate(document) if below(index)]
    return document

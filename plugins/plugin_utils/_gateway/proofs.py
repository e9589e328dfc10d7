"""The requests that prove a gateway, and the same as a command for the operator to try."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._contracts.gateway import Listener, Proofs, Route, RouteProof, TeamRules
from ...module_utils._contracts.interface import Interface
from ...module_utils._gateway.files import CERTIFICATE
from ...module_utils._gateway.listener import url_of
from .._base.refusal import Refusal
from .._base.validation import validated
from .._settings.gateway import GatewaySettings
from .._settings.teams import SECOND_KEY, key_id
from .memory import MemoryPlan
from .pools import Pool, health_path


@dataclass(frozen=True)
class Question:
    """One model to ask: through the gateway itself, or at one of a fleet gateway's hosts."""

    pool: Pool
    interface: Interface
    host: str | None = None
    route: Route | None = None

    @property
    def model(self) -> str:
        return self.pool.names[0]


def own_route(listener: Listener, address: str) -> Route:
    """A machine reaches its own listener at an address that the certificate does not have, so it asks for a name."""
    names = listener["certificate"]["names"] if "certificate" in listener else []
    name = address if address in names else next((name.replace("*", "any") for name in names), None)
    return {"url": url_of(listener), "server_name": name, "trusted": CERTIFICATE}


def proofs_of(questions: Iterable[Question], own: Route, unasked: Collection[str], memory: MemoryPlan) -> Proofs:
    interfaces: list[Interface] = []
    requests: list[RouteProof] = []
    for question in questions:
        if question.interface not in interfaces:
            interfaces.append(question.interface)
        requests.append(
            {
                **(question.route or own),
                "model": question.model,
                "health_path": health_path(question.pool.route_names[0]),
                "backend": question.pool.backend,
                "host": question.host,
                "interface": interfaces.index(question.interface),
                "may_ask": question.model not in unasked,
            }
        )
    large = memory.buffer if memory.buffer <= memory.size_limit else 0
    return {"requests": requests, "interfaces": interfaces, "large_request": large}


def usable_key(keys: object, listener: Listener, behind: Iterable[Listener] = ()) -> str | None:
    """Of the run's keys, one that the gateway has: that which most of the hosts behind it have, and is least limited.

    ``keys`` is vllm_api_keys as it was written. A run that keeps the deployed settings has not checked it.
    """
    try:
        given = validated(GatewaySettings, {"api_keys": keys}).labelled_keys().values()
    except Refusal:
        return None
    known = [set(host["key_ids"].values()) for host in behind]

    def merit(key: str) -> tuple[int, int, int]:
        rules = rules_of(key, listener)
        return sum(key_id(key) in ids for ids in known), len(rules.get("models", ())) or sys.maxsize, -len(rules)

    return max((key for key in given if key_id(key) in listener["key_ids"].values()), key=merit, default=None)


def rules_of(key: str | None, listener: Listener) -> TeamRules:
    labels = (label for label, its_id in listener["key_ids"].items() if key and its_id == key_id(key))
    return listener.get("teams", {}).get(next(labels, "").removesuffix(SECOND_KEY), {})


def opens(key: str | None, listener: Listener) -> bool:
    return not listener["key_ids"] or (key is not None and key_id(key) in listener["key_ids"].values())


def barred_models(key: str | None, listeners: Iterable[Listener], questions: list[Question]) -> set[str]:
    """Those that the key may not use at one of these gateways."""
    allowed = [rules["models"] for listener in listeners if "models" in (rules := rules_of(key, listener))]
    return {question.model for question in questions if any(question.model not in names for names in allowed)}


def curl_line(url: str, question: Question, keyed: bool, trusted: Path | None = None) -> str:
    request = question.interface["proof"]
    key = ' -H "Authorization: Bearer $API_KEY"' if keyed else ""
    key += f" --cacert {shlex.quote(str(trusted))}" if trusted else ""
    if "form" in request:
        form = f"--form-string {shlex.quote(f'model={question.model}')} -F file=@recording.wav"
        return f"curl {shlex.quote(url + request['path'])}{key} {form}"
    headers = f"-H 'Content-Type: application/json'{key}"
    body = json.dumps({"model": question.model, **request["body"]})
    return f"curl {shlex.quote(url + request['path'])} {headers} -d {shlex.quote(body)}"

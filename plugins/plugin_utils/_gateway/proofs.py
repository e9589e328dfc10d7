"""The requests that prove a gateway, and the same as a command for the operator to try."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...module_utils._contracts.gateway import Listener, Proofs, Route, RouteProof
from ...module_utils._contracts.interface import Interface
from .._settings.gateway import key_id
from .listener import url_of
from .memory import MemoryPlan
from .pools import health_path


@dataclass(frozen=True)
class Question:
    """One model to ask: through the gateway itself, or at one of a fleet gateway's hosts."""

    model: str
    backend: str
    interface: Interface
    host: str | None = None
    route: Route | None = None


def own_route(listener: Listener, address: str) -> Route:
    """A machine reaches its own listener at an address that the certificate does not have, so it asks for a name."""
    names = listener["certificate"]["names"] if "certificate" in listener else []
    name = address if address in names else next((name.replace("*", "any") for name in names), None)
    return {"url": url_of(listener), "server_name": name}


def proofs_of(questions: Iterable[Question], own: Route, may_ask: bool, memory: MemoryPlan) -> Proofs:
    interfaces: list[Interface] = []
    requests: list[RouteProof] = []
    for question in questions:
        if question.interface not in interfaces:
            interfaces.append(question.interface)
        requests.append(
            {
                **(question.route or own),
                "model": question.model,
                "health_path": health_path(question.model),
                "backend": question.backend,
                "host": question.host,
                "interface": interfaces.index(question.interface),
            }
        )
    large = memory.buffer if memory.buffer <= memory.size_limit else 0
    return {"requests": requests, "interfaces": interfaces, "may_ask": may_ask, "large_request": large}


def usable_key(keys: object, listener: Listener, behind: Iterable[Listener] = ()) -> str | None:
    """Of the run's keys, one that the gateway has: that which most of the hosts behind it have too."""
    texts = (
        [key.removesuffix("\n") for key in keys.values() if isinstance(key, str)] if isinstance(keys, Mapping) else []
    )
    known = [set(host["key_ids"].values()) for host in behind]
    usable = (key for key in texts if key_id(key) in listener["key_ids"].values())
    return max(usable, key=lambda key: sum(key_id(key) in ids for ids in known), default=None)


def opens(key: str | None, listener: Listener) -> bool:
    return not listener["key_ids"] or (key is not None and key_id(key) in listener["key_ids"].values())


def curl_line(url: str, question: Question, keyed: bool) -> str:
    request = question.interface["proof"]
    headers = "-H 'Content-Type: application/json'" + (' -H "Authorization: Bearer $API_KEY"' if keyed else "")
    body = json.dumps({"model": question.model, **request["body"]})
    return f"curl {shlex.quote(url + request['path'])} {headers} -d {shlex.quote(body)}"

"""The requests that prove a gateway, and the same as a command for the operator to try."""

from __future__ import annotations

import json
import shlex
from typing import TypedDict

from ...module_utils._contracts.interface import Api
from ...module_utils._contracts.plan import Service
from .._engines.interfaces import service_interface
from .pools import health_path


class _Target(TypedDict):
    url: str
    model: str
    api: Api
    health_path: str


class Proof(_Target, total=False):
    """The options of one call of the module probe."""

    # The host behind a fleet gateway that is asked. Without it, the gateway itself is.
    host: str
    validate_certs: bool
    ca_path: str
    server_name: str


def proof_of(url: str, model: str, service: Service) -> Proof:
    return {"url": url, "model": model, "api": service["api"], "health_path": health_path(model)}


def curl_line(url: str, model: str, service: Service, keyed: bool) -> str:
    request = service_interface(service)["proof"]
    headers = "-H 'Content-Type: application/json'" + (' -H "Authorization: Bearer $API_KEY"' if keyed else "")
    body = json.dumps({"model": model, **request["body"]})
    return f"curl {shlex.quote(url + request['path'])} {headers} -d {shlex.quote(body)}"

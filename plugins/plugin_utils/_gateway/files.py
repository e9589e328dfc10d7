"""A gateway's files. Names and keys reach HAProxy only as digests and as JSON, never as configuration."""

from __future__ import annotations

import hashlib
import json
import re

from ...module_utils._base import paths
from ...module_utils._base.system import to_json
from ...module_utils._contracts.gateway import (
    EXTRA_FILE,
    FORMAT_VERSION,
    ExtraConfig,
    FleetState,
    GatewayState,
    Listener,
)
from ...module_utils._service import gateway
from ...module_utils._system.haproxy import ANNOUNCE
from .._base.templates import render
from .._base.units import GIB, MIB, round_up
from .._settings.gateway import GatewaySettings
from .extra_config import marked_blocks
from .pools import Pool, routes_of
from .scrapes import host_scrapes

# A token is about four bytes of text, and JSON may spell one character in twelve.
BYTES_PER_TOKEN = 32
HEADER_ROOM = 64 * 1024
# By default, this many requests may wait for each one that can be served at once.
QUEUE_PER_PLACE = 2
SPARE_CONNECTIONS = 2048
# To send a request again, HAProxy holds a whole buffer for as long as it runs, however short the request is.
RESEND_MEMORY = GIB


def gateway_files(
    name: str,
    listener: Listener,
    pools: list[Pool],
    fleet_state: FleetState,
    secrets: GatewaySettings | None,
    ca: str | None,
    extra: ExtraConfig,
) -> dict[str, str | None]:
    """Without ``secrets``, the keys and certificates on the host stay as they are."""
    longest = max((pool.max_model_len for pool in pools), default=1)
    size_limit = listener["max_request_size"] or min(64 * MIB, round_up(longest * BYTES_PER_TOKEN, MIB))
    queues = {pool.backend: queue_length(listener, pool) for pool in pools}
    models = _model_list(pools)
    fleet, buffer_size = name == paths.FLEET_GATEWAY, max(size_limit, len(models)) + HEADER_ROOM
    config = render(
        "vllm_gateway",
        "haproxy.cfg.j2",
        fleet=fleet,
        resends=fleet and buffer_size * sum(pool.capacity for pool in pools) <= RESEND_MEMORY,
        run=f"/run/cpuserve-{name}",
        listener=listener,
        pools=pools,
        queues=queues,
        routes=routes_of(pools),
        extra=marked_blocks(extra),
        scrapes=host_scrapes(pools) if name == paths.HOST_GATEWAY else [],
        announce=ANNOUNCE,
        size_limit=size_limit,
        buffer_size=buffer_size,
        connections=SPARE_CONNECTIONS + sum(pool.capacity + queues[pool.backend] for pool in pools),
    )
    state: GatewayState = {
        "format_version": FORMAT_VERSION,
        "listener": listener,
        "size_limit": size_limit,
        **fleet_state,
    }
    return {
        gateway.CONFIG: config,
        gateway.STATE: to_json(state),
        "models.json": models,
        "models.map": _model_map(pools),
        **({EXTRA_FILE: to_json(extra)} if extra else {}),
        **(_secret_files(secrets, ca) if secrets else dict.fromkeys(("keys.map", "tls.pem", "ca.pem"))),
    }


def _secret_files(secrets: GatewaySettings, ca: str | None) -> dict[str, str]:
    return {
        "keys.map": "".join(f"{digest} {label}\n" for label, digest in secrets.key_digests().items()),
        "tls.pem": f"{secrets.tls_certificate}\n{secrets.tls_key}\n" if secrets.tls_key else "",
        "ca.pem": ca or "",
    }


def gateway_unit(name: str) -> str:
    return render("vllm_gateway", "gateway.service.j2", name=name, folder=paths.ETC / name, user=paths.GATEWAY_USER)


def queue_length(listener: Listener, pool: Pool) -> int:
    if listener["overflow"] == "reject":
        return 0
    return QUEUE_PER_PLACE * pool.capacity if listener["queue_length"] is None else listener["queue_length"]


def _model_list(pools: list[Pool]) -> str:
    data = [
        {"id": name, "object": "model", "created": 0, "owned_by": "vllm", "max_model_len": pool.max_model_len}
        for pool in pools
        for name in pool.names
    ]
    return json.dumps({"object": "list", "data": data}) + "\n"


def _model_map(pools: list[Pool]) -> str:
    """Each way that a client's JSON may spell a name, after the gateway has blanked the escapes in it."""
    named = [(name, pool.backend) for pool in pools for name in pool.names]
    backends = {spelling: backend for name, backend in named for spelling in _spellings(name)}
    backends |= {name: backend for name, backend in named if name in _spellings(name)}
    rows = (f"{hashlib.sha256(text.encode()).hexdigest().upper()} {backend}\n" for text, backend in backends.items())
    return "".join(sorted(rows))


def _spellings(name: str) -> set[str]:
    forms = {json.dumps(name, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    forms |= {form.replace("/", "\\/") for form in forms}  # PHP
    forms |= {re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", form) for form in forms}  # Go
    forms |= {re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda match: match[0].upper(), form) for form in forms}  # .NET
    return {re.sub(r"\\.", "~", form) for form in forms}

"""A gateway's files. Names and keys reach HAProxy only as digests and as JSON, never as configuration."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import quote

from ...module_utils._base import paths, reservation
from ...module_utils._base.system import to_json
from ...module_utils._contracts.gateway import (
    EXTRA_FILE,
    FORMAT_VERSION,
    ExtraConfig,
    FleetState,
    GatewayState,
    Listener,
)
from ...module_utils._gateway import files
from ...module_utils._gateway.process import DOWN_SERVERS
from ...module_utils._system.haproxy import ANNOUNCE, name_digest
from .._base.templates import ROLES, render
from .._settings.gateway import GatewaySettings
from .catalogue import catalogue_files, entry_file, list_file, model_list
from .extra_config import marked_blocks
from .memory import MEDIA_TOKENS, REWRITE_ROOM, MemoryPlan, plan_memory
from .peers import peer_files, peer_section
from .pools import Pool, health_paths, only_pool, routes_of, splits, stale_hosts
from .scrapes import CERTIFICATE_PATH, EXPIRY_METRIC, REFUSALS_PATH, host_scrapes

# By default, this many requests may wait for each one that can be served at once.
QUEUE_PER_PLACE = 2
UPLOAD_SECONDS = 60
DEAD_PEER_SECONDS = 20
STOP_SECONDS = 300
# After a reload, the old worker keeps its memory until its last request has ended.
WORKERS_AT_ONCE = 2
# HAProxy refuses a line of over 64 words, so a list gets no more than this many of them.
WORDS_ON_A_LINE = 32
SCRIPTS = (files.REQUEST_SCRIPT, "admission.lua", "failures.lua", "refusals.lua")


def memory_for(listener: Listener, pools: list[Pool], budget: int) -> MemoryPlan:
    longest = max((max(pool.max_model_len, MEDIA_TOKENS * pool.takes_media) for pool in pools), default=1)
    demand = sum(pool.capacity + queue_length(listener, pool) for pool in pools)
    return plan_memory(budget, listener["max_request_size"], longest, demand, len(model_list(pools)))


def gateway_files(
    name: str, listener: Listener, pools: list[Pool], memory: MemoryPlan, fleet_state: FleetState, extra: ExtraConfig
) -> dict[str, str]:
    """All but the keys and certificates."""
    certificate = listener.get("certificate")
    values = {
        "fleet": name == paths.FLEET_GATEWAY,
        "run": str(paths.gateway_sockets(name)),
        "listener": listener,
        "teams": listener.get("teams", {}),
        "pools": pools,
        "only_pool": only_pool(pools),
        "splits": splits(pools),
        "health_paths": health_paths(pools),
        "digest": name_digest,
        "list_file": list_file,
        "entry_file": entry_file,
        "refusals_path": REFUSALS_PATH,
        "queues": {pool.backend: queue_length(listener, pool) for pool in pools},
        "routes": routes_of(pools),
        "extra": marked_blocks(extra),
        "scrapes": host_scrapes(pools) if name == paths.HOST_GATEWAY else [],
        "stale_hosts": len(stale_hosts(pools)),
        "peers": peer_section(fleet_state, listener),
        "announce": ANNOUNCE,
        "reservation_path": reservation.URL_PATH,
        "memory": memory,
        "size_limit": memory.size_limit,
        "words_on_a_line": WORDS_ON_A_LINE,
        "rewrite_room": REWRITE_ROOM,
        "upload_seconds": UPLOAD_SECONDS,
        "dead_peer_seconds": DEAD_PEER_SECONDS,
        "down_servers": DOWN_SERVERS,
        "certificate_path": CERTIFICATE_PATH,
        "expiry_metric": EXPIRY_METRIC,
        "expires": min(
            filter(None, [certificate and certificate["expires"], fleet_state.get("ca_expires")]), default=0
        ),
    }
    state: GatewayState = {
        "format_version": FORMAT_VERSION,
        "listener": listener,
        "size_limit": memory.size_limit,
        **fleet_state,
    }
    return {
        files.CONFIG: render("vllm_gateway", "haproxy.cfg.j2", **values),
        files.READER_CONFIG: render("vllm_gateway", "reader.cfg.j2", **values),
        files.STATE: to_json(state),
        **_lookup_files(pools, listener),
        **_certificate_files(listener, fleet_state),
        **peer_files(fleet_state),
        **({files.LEAVING: "leaving no\n"} if name == paths.FLEET_GATEWAY else {}),
        **catalogue_files(pools, listener),
        **{script: (ROLES / "vllm_gateway/files/lua" / script).read_text(encoding="utf-8") for script in SCRIPTS},
        **({EXTRA_FILE: to_json(extra)} if extra else {}),
    }


def _lookup_files(pools: list[Pool], listener: Listener) -> dict[str, str]:
    teams = listener.get("teams", {})
    shared = {name: pool.backend for pool in pools if pool.share is not None for name in pool.names}
    routed = shared | {name: pool.backend for pool in pools if pool.share is None for name in pool.names}
    lines = {
        files.MODELS: sorted(f"{name_digest(name)} {backend}" for name, backend in routed.items()),
        files.SHARES: sorted(f"{quote(name)} {backend}" for name, backend in shared.items()),
        "names.map": sorted(f"{name_digest(name)} {quote(name)}" for name in routed),
        "team-models.list": [
            f"{label}/{name_digest(name)}" for label in teams for name in teams[label].get("models", ())
        ],
        "at-once.map": [
            f"{label} {rules['requests_at_once']}" for label, rules in teams.items() if "requests_at_once" in rules
        ],
        "accepting.map": [
            f"{label}/{pool.backend} {' '.join(servers)}" for pool in pools for label, servers in pool.accepting.items()
        ],
        "origins.list": listener.get("cors_origins", []),
    }
    return {file: "".join(f"{line}\n" for line in own) for file, own in lines.items()}


def _certificate_files(listener: Listener, fleet_state: FleetState) -> dict[str, str]:
    pins = (member["listener"].get("own_certificate", "") for member in fleet_state.get("members", {}).values())
    texts = {files.OWN_CERTIFICATE: listener.get("own_certificate"), files.PINNED: "".join(pins)}
    return {file: text for file, text in texts.items() if text}


def key_map(digests: Mapping[str, str]) -> str:
    return "".join(f"{digest} {label}\n" for label, digest in digests.items())


def secret_files(secrets: GatewaySettings, ca: str | None) -> dict[str, str | None]:
    """Of a certificate that the gateway has signed itself earlier, only the host has the key."""
    certificate, key = secrets.tls_certificate, secrets.tls_key
    return {
        files.KEYS: key_map(secrets.key_digests()),
        files.CERTIFICATE: f"{certificate}\n{key}\n" if key else None if certificate else "",
        files.AUTHORITIES: ca or "",
    }


def gateway_units(name: str, memory: MemoryPlan) -> dict[str, str]:
    reader = paths.reader_of(name)
    processes = {
        name: (files.CONFIG, files.STAMP, memory.gateway_bytes),
        reader: (files.READER_CONFIG, files.READER_STAMP, memory.reader_bytes),
    }
    return {
        (paths.relief_unit if relief else paths.gateway_unit)(process): render(
            "vllm_gateway",
            "gateway.service.j2",
            process=process,
            relief=relief,
            is_reader=process == reader,
            unit=paths.gateway_unit(process),
            relief_unit=paths.relief_unit(process),
            reader=None if process == reader else paths.gateway_unit(reader),
            folder=paths.ETC / name,
            config=config,
            stamp=stamp,
            handover=paths.RUN / f"{process}-handover",
            user=paths.GATEWAY_USER,
            stop_seconds=STOP_SECONDS,
            memory_limit=WORKERS_AT_ONCE * planned,
        )
        for process, (config, stamp, planned) in processes.items()
        for relief in (False, True)
    }


def queue_length(listener: Listener, pool: Pool) -> int:
    if listener["overflow"] == "reject":
        return 0
    return QUEUE_PER_PLACE * pool.capacity if listener["queue_length"] is None else listener["queue_length"]

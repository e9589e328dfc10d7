"""The Grafana dashboard."""

from __future__ import annotations

from typing import Any

OURS = 'cpuserve!="", host=~"$host"'
POOLS = f'{OURS}, proxy=~"(service|model)-.+"'
HOSTS = 'host=~"$host"'
REPLICA, POOL = "{{host}} {{replica}}", "{{host}} {{proxy}}"
SOURCE = {"type": "prometheus", "uid": "${source}"}
ACROSS, WIDTH, HEIGHT = 3, 8, 8


def _rate(counter: str, selector: str = OURS) -> str:
    return f"rate({counter}{{{selector}}}[$__rate_interval])"


def _p95(histogram: str) -> str:
    return f"histogram_quantile(0.95, sum by (le, host, replica) ({_rate(f'vllm:{histogram}_bucket')}))"


# Title -> Grafana's unit, and each line's legend with its query.
PANELS: dict[str, tuple[str, dict[str, str]]] = {
    "Replicas answering": ("none", {"{{host}}": f'sum by (host) (up{{cpuserve="replica", {HOSTS}}})'}),
    "Tokens a second": (
        "none",
        {f"{REPLICA} out": _rate("vllm:generation_tokens_total"), f"{REPLICA} in": _rate("vllm:prompt_tokens_total")},
    ),
    "Requests being served": (
        "none",
        {REPLICA: f"vllm:num_requests_running{{{OURS}}}", f"{REPLICA} limit": f"cpuserve:max_requests{{{HOSTS}}}"},
    ),
    "Time to first token, 95th percentile": ("s", {REPLICA: _p95("time_to_first_token_seconds")}),
    "Time per token, 95th percentile": ("s", {REPLICA: _p95("inter_token_latency_seconds")}),
    "Request length, 95th percentile": (
        "none",
        {f"{REPLICA} in": _p95("request_prompt_tokens"), f"{REPLICA} out": _p95("request_generation_tokens")},
    ),
    "KV cache in use": ("percentunit", {REPLICA: f"vllm:kv_cache_usage_perc{{{OURS}}}"}),
    "Prefix hits": (
        "percentunit",
        {REPLICA: f"{_rate('vllm:prefix_cache_hits_total')} / {_rate('vllm:prefix_cache_queries_total')}"},
    ),
    "Preemptions a second": ("none", {REPLICA: _rate("vllm:num_preemptions_total")}),
    "Requests waiting": (
        "none",
        {POOL: f"haproxy_backend_current_queue{{{POOLS}}}", REPLICA: f"vllm:num_requests_waiting{{{OURS}}}"},
    ),
    "Wait at the gateway, recent average": ("s", {POOL: f"haproxy_backend_queue_time_average_seconds{{{POOLS}}}"}),
    "Requests turned away or failed": (
        "reqps",
        {
            f"{POOL} 429": _rate("haproxy_backend_requests_denied_total", POOLS),
            f"{POOL} 5xx": _rate("haproxy_backend_http_responses_total", f'{POOLS}, code="5xx"'),
        },
    ),
    "Memory": (
        "bytes",
        {
            REPLICA: f"cpuserve_memory_bytes{{{HOSTS}}}",
            f"{REPLICA} planned": f"cpuserve:planned_memory_bytes{{{HOSTS}}}",
        },
    ),
    "Restarts in the last hour": ("none", {REPLICA: f"round(increase(cpuserve_restarts_total{{{HOSTS}}}[1h]))"}),
}


def dashboard() -> dict[str, Any]:
    hosts: dict[str, Any] = {
        "name": "host",
        "type": "query",
        "datasource": SOURCE,
        "query": 'label_values(up{cpuserve!=""}, host)',
    }
    hosts |= {"multi": True, "includeAll": True, "allValue": ".+", "refresh": 2, "current": {"value": "$__all"}}
    return {
        "uid": "cpuserve-llm",
        "title": "vLLM on CPU",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}, hosts]},
        "panels": [_panel(index, title, *rest) for index, (title, rest) in enumerate(PANELS.items())],
    }


def _panel(index: int, title: str, unit: str, queries: dict[str, str]) -> dict[str, Any]:
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": title,
        "datasource": SOURCE,
        "gridPos": {"x": index % ACROSS * WIDTH, "y": index // ACROSS * HEIGHT, "w": WIDTH, "h": HEIGHT},
        "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend}
            for number, (legend, query) in enumerate(queries.items())
        ],
    }

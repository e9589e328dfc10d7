"""The Grafana dashboard."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._system.team_usage import REFUSALS, REQUESTS, TOKENS, WAIT

# Selectors of series. Every target of ours has the label cpuserve, and $host is the dashboard's own variable.
OURS = 'cpuserve!="", host=~"$host"'
POOLS = f'{OURS}, proxy=~"(service|model)-.+"'
HOSTS = 'host=~"$host"'
REPLICA, POOL = "{{host}} {{replica}}", "{{host}} {{proxy}}"
TEAM = "{{team}} {{model}}"
SOURCE = {"type": "prometheus", "uid": "${source}"}
ACROSS, WIDTH, HEIGHT = 3, 8, 8


def _series(names: str, selector: str = OURS, suffix: str = "") -> str:
    return f'{{__name__=~"({names}){suffix}", {selector}}}'


def _rate(counter: str, selector: str = OURS, suffix: str = "") -> str:
    return f"rate({_series(counter, selector, suffix)}[$__rate_interval])"


def _p95(histogram: str) -> str:
    return f"histogram_quantile(0.95, sum by (le, host, replica) ({_rate(histogram, suffix='_bucket')}))"


def _by_team(counter: str, *more: str) -> str:
    return f"sum by ({', '.join(('team', 'model', *more))}) ({_rate(counter)})"


def _panels(metrics: Mapping[str, str]) -> dict[str, tuple[str, dict[str, str]]]:
    """Title -> Grafana's unit, and each line's legend with its query."""
    return {
        "Replicas answering": ("none", {"{{host}}": f'sum by (host) (up{{cpuserve="replica", {HOSTS}}})'}),
        "Tokens a second": (
            "none",
            {f"{REPLICA} out": _rate(metrics["generated_tokens"]), f"{REPLICA} in": _rate(metrics["prompt_tokens"])},
        ),
        "Requests being served": (
            "none",
            {REPLICA: _series(metrics["running"]), f"{REPLICA} limit": f"cpuserve:max_requests{{{HOSTS}}}"},
        ),
        "Time to first token, 95th percentile": ("s", {REPLICA: _p95(metrics["first_token_seconds"])}),
        "Time per token, 95th percentile": ("s", {REPLICA: _p95(metrics["per_token_seconds"])}),
        "Request length, 95th percentile": (
            "none",
            {f"{REPLICA} in": _p95(metrics["prompt_lengths"]), f"{REPLICA} out": _p95(metrics["answer_lengths"])},
        ),
        "KV cache in use": ("percentunit", {REPLICA: _series(metrics["kv_used_share"])}),
        "Prefix hits": (
            "percentunit",
            {REPLICA: f"{_rate(metrics['prefix_hit_tokens'])} / {_rate(metrics['prefix_query_tokens'])}"},
        ),
        "Preemptions a second": ("none", {REPLICA: _rate(metrics["preemptions"])}),
        "Requests waiting": (
            "none",
            {POOL: f"haproxy_backend_current_queue{{{POOLS}}}", REPLICA: _series(metrics["waiting"])},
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
        "Requests by team": ("reqps", {TEAM: _by_team(REQUESTS)}),
        "Refusals by team": ("reqps", {f"{TEAM} {{{{status}}}}": _by_team(REFUSALS, "status")}),
        "Wait at the gateways by team, average": ("s", {TEAM: f"{_by_team(WAIT)} / {_by_team(REQUESTS)}"}),
        "Tokens a second by team": ("none", {f"{TEAM} {{{{kind}}}}": _by_team(TOKENS, "kind")}),
    }


def dashboard(metrics: Mapping[str, str]) -> dict[str, object]:
    """In Grafana's own format, which nothing here reads back."""
    hosts: dict[str, object] = {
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
        "panels": [_panel(index, title, *rest) for index, (title, rest) in enumerate(_panels(metrics).items())],
    }


def _panel(index: int, title: str, unit: str, queries: dict[str, str]) -> dict[str, object]:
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

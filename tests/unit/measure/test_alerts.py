"""promtool fires and clears each alert, with the thresholds of a real plan."""

import json
import subprocess

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import ENGINES
from ansible_collections.cpuserve.llm.plugins.plugin_utils._monitoring.folder import host_files, shared_files
from support.deployment import after, deploy

DAY = 86400
HOST = 'rack "1"'
ALERTS = {
    rule["alert"]: rule for rule in yaml.safe_load(shared_files()["rules/cpuserve-alerts.yml"])["groups"][0]["rules"]
}
SHARING = {"workload": "w", "custom_workloads": {"w": {"isl": 1000, "osl": 100, "shared_prefix_tokens": 800}}}
AT = f"host={json.dumps(HOST)}"
REPLICA = f'{AT},cpuserve="replica",replica="default-0"'
USAGE = f'{AT},cpuserve="usage",replica="default-0"'
POOL = f'{AT},cpuserve="gateway",proxy="service-default"'
PLANNED = deploy(**SHARING)["plan"]["services"]["default"]["instances"][0]


def gauge(well, ill):
    """An hour of each: well, ill, and well again."""
    return f"{well}x59 {ill}x59 {well}x60"


def counter(well, ill):
    return f"0+{well}x59 {60 * well}+{ill}x59 {60 * (well + ill)}+{well}x60"


STORIES = {
    "VllmReplicaDown": {f"up{{{REPLICA}}}": gauge(1, 0)},
    "VllmGatewayDown": {f'up{{{AT},cpuserve="gateway"}}': gauge(1, 0)},
    "VllmUsageUnknown": {f'up{{{AT},cpuserve="usage"}}': gauge(1, 0), f'up{{{AT},cpuserve="gateway"}}': gauge(1, 1)},
    "VllmRestartLoop": {f"cpuserve_restarts_total{{{USAGE}}}": counter(0.04, 0.2)},
    "VllmReplicaFailing": {
        f"up{{{REPLICA}}}": gauge(1, 1),
        f'haproxy_server_status{{{POOL},server="default-0",state="DOWN"}}': gauge(0, 1),
    },
    "VllmHarmfulRequests": {f'cpuserve_team_refusals_total{{{AT},team="app",status="422"}}': counter(0, 1)},
    "VllmHostStale": {f"cpuserve_stale_hosts{{{AT}}}": gauge(0, 1)},
    "VllmCacheNearlyFull": {f"vllm:kv_cache_usage_perc{{{REPLICA}}}": gauge(0.9, 0.97)},
    "VllmPreemptions": {f"vllm:num_preemptions_total{{{REPLICA}}}": counter(0, 1)},
    "VllmQueueWait": {
        f"haproxy_backend_queue_time_average_seconds{{{POOL}}}": gauge(25, 35),
        f"haproxy_backend_current_queue{{{POOL}}}": gauge(3, 3),
    },
    "VllmRejections": {
        f"haproxy_backend_requests_denied_total{{{POOL}}}": counter(1, 9),
        f'haproxy_backend_http_responses_total{{{POOL},code="5xx"}}': counter(0, 1),
        f"haproxy_backend_sessions_total{{{POOL}}}": counter(200, 200),
    },
    "VllmPrefixHitsFalling": {
        f"vllm:prefix_cache_hits_total{{{REPLICA}}}": counter(700, 100),
        f"vllm:prefix_cache_queries_total{{{REPLICA}}}": counter(1000, 1000),
    },
    # promtool's clock starts at zero.
    "VllmCertificateExpiring": {f"cpuserve_certificate_expiry_timestamp_seconds{{{AT}}}": gauge(31 * DAY, 29 * DAY)},
    "VllmMemoryNearLimit": {
        f"cpuserve_memory_bytes{{{USAGE}}}": gauge(PLANNED["memory_bytes"], PLANNED["memory_limit_bytes"] - 1)
    },
}


def check(folder, alert, firing_at, survey, series=None):
    files = {
        name: text for name, text in (host_files(HOST, "10.0.0.1", survey) | shared_files()).items() if "rules/" in name
    }
    (folder / "rules").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    count = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
    story = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in (series or STORIES[alert]).items()],
        "promql_expr_test": [
            {
                "expr": count,
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": "{}", "value": int(minute == firing_at)}],
            }
            for minute in (55, 115, 175)
        ],
    }
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": list(files), "tests": [story]}))
    done = subprocess.run(["promtool", "test", "rules", "test.yml"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", ALERTS)
def test_each_alert_fires_and_clears_and_says_what_to_do(tmp_path, alert):
    check(tmp_path, alert, 115, after(deploy(metrics_port=9400, **SHARING)))
    assert ALERTS[alert]["annotations"]["action"]


def test_falling_hits_are_seen_without_a_declared_prefix(tmp_path):
    check(tmp_path, "VllmPrefixHitsFalling", 115, after(deploy(metrics_port=9400)))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_alert_reads_each_engines_own_metrics(tmp_path, engine):
    names = ENGINES[engine].interface("chat")["metrics"]
    story = {"prefix_hit_tokens": counter(700, 100), "prefix_query_tokens": counter(1000, 1000)}
    series = {f"{names[key]}{{{REPLICA}}}": values for key, values in story.items()}
    check(tmp_path, "VllmPrefixHitsFalling", 115, after(deploy(metrics_port=9400, **SHARING)), series)


def test_a_stopped_replica_wakes_nobody(tmp_path):
    check(tmp_path, "VllmReplicaDown", None, after(deploy(metrics_port=9400)) | {"states": {"default": "stopped"}})


@pytest.mark.parametrize(
    ("bound", "address", "target"),
    [
        ("0.0.0.0", "rack.example.com", "rack.example.com:9400"),
        ("::", "fd00::1", "[fd00::1]:9400"),
        ("10.1.1.1", "a", "10.1.1.1:9400"),
    ],
)
def test_targets_are_where_the_scraper_can_reach_them(bound, address, target):
    files = host_files("a", address, after(deploy(metrics_port=9400, metrics_bind_address=bound, replicas=2)))
    assert [entry["targets"] for entry in json.loads(files["targets/cpuserve-host-a.json"])] == [[target]] * 5


def test_a_host_without_metrics_gets_no_files():
    assert host_files("a", "a", after(deploy())) == {}

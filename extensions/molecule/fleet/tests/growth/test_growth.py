"""From bare hosts to a fleet, one site at a time."""

import json

from lab import models, wheels
from lab.benches import API_KEY, HUB_TOKEN

HOSTS = ("large", "medium", "small")


def members(ops):
    return sorted(json.loads(ops.host("gate").file("/etc/cpuserve/fleet-gateway/gateway.json").content)["members"])


def test_one_refused_host_stops_the_whole_run(ops):
    before = [ops.footprint(name) for name in (*HOSTS, "gate")]
    run = ops.fail(
        "large +refused: .*does not fit",
        "deploy",
        vllm_kv_cache_space="{{ 50 if inventory_hostname == 'large' else 1 }}",
    )
    assert "Nothing was changed, because of large" in run.output
    assert [ops.footprint(name) for name in (*HOSTS, "gate")] == before


def test_check_mode_on_a_bare_fleet(ops):
    assert "+    server small 10.89.77.13:8000" in ops.play("deploy", "--check", "--diff").output
    assert not ops.host("gate").file("/etc/cpuserve").exists


def test_the_first_hosts_and_no_secret_in_the_most_verbose_output(ops):
    secret_env = {"SINK_TOKEN": "sink-token-9b1c", "NOTE": "a 'b' \"c\" %h $HOME \\ `d`"}
    run = ops.play("deploy", "--limit", "large,medium,gate", "-vvv", "--diff", vllm_extra_env=secret_env)
    assert members(ops) == ["large", "medium"]
    secrets = [API_KEY[:12], HUB_TOKEN, secret_env["SINK_TOKEN"], "PRIVATE KEY"]
    ops.play("plan", vllm_extra_env=secret_env)
    texts = [run.output, *((ops.bench.folder / name).read_text() for name in ("plan.json", "plan.html"))]
    for host in map(ops.host, ("large", "gate")):
        readable = "find /etc/cpuserve /etc/systemd/system /run/cpuserve* /tmp /home -type f -perm -o=r -exec cat {} +"
        texts += [host.run(command).stdout for command in ("ps axww", "journalctl --no-pager", readable)]
    assert [secret for secret in secrets for text in texts if secret in text] == []
    environment = ops.host("large").check_output("runuser -u cpuserve -- cat /proc/%s/environ", ops.worker("large"))
    assert {f"{name}={value}" for name, value in secret_env.items()} <= set(environment.split("\0"))


def test_a_limited_run_adds_a_host_at_the_fleets_revision(ops):
    serving = ops.plan_on("large")["services"]["default"]["model"]["revision"]
    assert models.publish(wheels.MIRROR, "lab/tiny", "newer") != serving
    before = ops.starts("large", "medium")
    ops.play("deploy", "--limit", "small")
    assert members(ops) == list(HOSTS)
    assert ops.plan_on("small")["services"]["default"]["model"]["revision"] == serving
    assert ops.starts("large", "medium") == before

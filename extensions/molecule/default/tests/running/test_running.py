"""Real vLLM, as the first deployment leaves it."""

import json
import re

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import CHAT_MODEL, ROOT
from support import contract, emitted, isolation, traffic
from support.operator import UNIT

SUM_PSS = "for p in $(pgrep -u cpuserve); do cat /proc/$p/smaps_rollup; done | awk '/^Pss:/ {s += $2} END {print s}'"


def engine(ops):
    return Endpoint(f"http://127.0.0.1:{ops.instances('host')[0]['port']}")


def test_the_model_answers_through_the_gateway(ops):
    api = traffic.client("http://127.0.0.1:18000")
    assert "Paris" in traffic.ask(api, CHAT_MODEL, traffic.say("What is the capital of France?"), 16, temperature=0)
    assert ops.host("host").service(UNIT).is_enabled


def test_real_vllm_keeps_the_standins_contract(ops):
    contract.check_api(engine(ops), CHAT_MODEL)


def test_no_other_local_user_gets_an_answer_from_the_replica(ops):
    isolation.check_only_ours_may_call(ops.host("host"), ops.instances("host")[0]["port"], CHAT_MODEL)


def test_the_engine_has_the_planned_blocks(ops):
    blocks = re.search(r'num_gpu_blocks="(\d+)"', engine(ops).request("/metrics")[1])[1]
    assert int(blocks) == ops.instances("host")[0]["kv_blocks"]


def test_memory_stays_under_the_plan_at_full_load(ops):
    api, host = traffic.client("http://127.0.0.1:18000"), ops.host("host")
    prompts = traffic.conversations("memory", ops.instances("host")[0]["max_requests"], 400)
    with traffic.ThreadPoolExecutor(len(prompts)) as pool:
        replies = [pool.submit(traffic.ask, api, CHAT_MODEL, prompt, 16) for prompt in prompts]
        peak = 0
        while not all(reply.done() for reply in replies):
            peak = max(peak, int(host.check_output("runuser -u cpuserve -- sh -c %s", SUM_PSS)) * 1024)
    assert all(reply.exception() is None for reply in replies)
    print(f"\nPeak {peak >> 20} MiB, planned {ops.plan_on('host')['memory_bytes'] >> 20} MiB.")
    assert 2 << 30 < peak < ops.plan_on("host")["memory_bytes"]


def test_status_agrees_with_the_kernel_on_memory(ops):
    ops.play("status")
    replica = ops.report("status.json")["hosts"]["host"]["services"]["default"]["replicas"]["default-0"]
    pss = int(ops.host("host").check_output("runuser -u cpuserve -- sh -c %s", SUM_PSS)) * 1024
    assert (replica["health"], replica["memory_bytes"]) == ("ok", pytest.approx(pss, rel=0.05))
    assert sum(replica["prompt_tokens"].values()) > ops.instances("host")[0]["max_requests"]


def test_the_worker_is_unprivileged_bound_and_preloaded(ops):
    host, worker = ops.host("host"), ops.worker("host")
    status = host.file(f"/proc/{worker}/status").content_string
    assert re.search(rf"Uid:\s+{host.user('cpuserve').uid}\b", status)
    assert re.search(r"(?s)CapBnd:\s+0+\n.*NoNewPrivs:\s+1\nSeccomp:\s+2", status)
    libraries = host.check_output(f"runuser -u cpuserve -- cat /proc/{worker}/maps")
    assert "libtcmalloc" in libraries
    assert ("libiomp5" if host.system_info.arch == "x86_64" else "libgomp") in libraries
    masks = host.check_output(f"grep -h Cpus_allowed_list /proc/{worker}/task/*/status | cut -f2").split()
    assert set(map(str, ops.instances("host")[0]["cpus"])) <= set(masks)


@pytest.mark.long
def test_the_engine_knows_every_flag_and_variable_that_we_write(ops):
    python = ops.host("host").check_output("ls /opt/cpuserve/runtimes/*/venv/bin/python")
    script = (ROOT / "tests/support/engine_parser.py").read_text()
    command = "%s -c %s %s /opt/cpuserve/runtimes/*/packages"
    output = ops.host("host").check_output(command, python, script, json.dumps(emitted.everything()))
    assert json.loads(output.splitlines()[-1]) == {"--no-such-flag": "unknown", "VLLM_NO_SUCH_VARIABLE": "unread"}


def test_last_good_is_current(ops):
    host = ops.host("host")
    assert host.file("/etc/cpuserve/last_good").linked_to == host.file("/etc/cpuserve/current").linked_to
    (ops.bench.folder / "first-start.json").write_text(json.dumps(ops.starts("host")))

"""One host with one replica of real vLLM, compiled as by default."""

import re
import threading
from contextlib import contextmanager

import pytest

from lab import CHAT_MODEL
from support import traffic
from support.docs import recipe

HOST = "lone"
# The proportional set size of all that the engines' user runs, in KiB.
MEMORY = (
    "for pid in $(pgrep -u cpuserve); do cat /proc/$pid/smaps_rollup; done | awk '/^Pss:/ {n += $2} END {print n + 0}'"
)


@pytest.fixture(scope="module")
def api(ops):
    ops.play("deploy")
    return traffic.client(f"http://127.0.0.1:{ops.bench.variables['vllm_port']}")


@contextmanager
def within_the_plan(ops, api, title):
    """Under load, and within the memory of the replica before and that after."""
    sizes, ends, done, before = [], [], threading.Event(), ops.instances(HOST)[0]["memory_bytes"]

    def watch():
        while not done.wait(2):
            sizes.append(int(ops.host(HOST).check_output("sh -c %s", MEMORY)) << 10)

    (watcher := threading.Thread(target=watch)).start()
    try:
        with traffic.steady_load(api, CHAT_MODEL, 2, distinct=True, ends=ends) as (_answers, failures):
            yield
    finally:
        done.set()
        watcher.join()
    planned, slowest = before + ops.instances(HOST)[0]["memory_bytes"], max(end.ended - end.started for end in ends)
    print(f"\n{title}: {failures.total()} of {len(ends)} requests failed, and the slowest took {slowest:.1f} s.")
    print(f"The peak was {max(sizes) >> 20} MiB, of {planned >> 20} MiB planned for both replicas.")
    assert (failures, max(sizes) < planned) == ({}, True)
    # vLLM finishes what it runs, but not what it is still reading. So only an engine with no request may be stopped.
    assert "draining in-flight requests" not in ops.host(HOST).check_output("journalctl --no-pager --output=cat")


def model_on(ops):
    return ops.plan_on(HOST)["services"]["default"]["model"]["name"]


def test_a_swap_and_its_rollback_fail_no_request(ops, api):
    variables, (plan, deploy) = recipe("changes.md", "Swap the model")
    assert "a temporary one, for which there is memory" in ops.play(*plan, **variables).output
    with within_the_plan(ops, api, "Swap"):
        ops.play(*deploy, **variables)
    assert model_on(ops) == variables["vllm_model"]
    with within_the_plan(ops, api, "Rollback"):
        ops.play("rollback")
    assert model_on(ops) == CHAT_MODEL
    ops.play("status")


def test_without_room_for_both_requests_wait_through_a_restart(ops, api):
    crowded = {"vllm_reserved_memory": "7GiB"}
    ops.play("deploy", **crowded)
    with within_the_plan(ops, api, "Held restart"):
        assert "the gateway holds its requests" in ops.play("restart", **crowded).output


def test_status_compares_the_speed_of_a_share(ops, api):
    variables, (deploy, status) = recipe("changes.md", "Try a model on a share of traffic")
    variables["vllm_enforce_eager"] = True
    ops.play(*deploy, **variables)
    traffic.next_turns(api, "assistant", traffic.conversations(1, 60, 3), max_tokens=4, extra_body={})
    output = ops.play(*status, **variables).output
    print(output[output.index("Traffic shares") :].partition("\n\n")[0])
    timed = r"^assistant +(main|share 10%) +\S+ +[1-9]\d* +0 +0(?: +[\d.]+ m?s){3}$"
    assert re.findall(timed, output, re.M) == ["main", "share 10%"]

"""Bare vLLM, the sizing guide's settings, our defaults, our tuned result and llama.cpp, in turn on the same traffic."""

import json
import statistics
import tempfile
import time
from contextlib import contextmanager

from lab import CHAT_MODEL, oracle
from lab.benches import BENCHES
from lab.engine import PLUGIN
from lab.speed import grid, limits, llama, rig
from support import traffic
from support.local import free_port
from support.operator import UNIT, Operator

GUIDE = ["--dtype=bfloat16", "--max-model-len=2048", "--block-size=128"]
# Left alone it takes 92% of RAM, which leaves none for the load generator. Less cache only shortens its start.
BARE = ["--gpu-memory-utilization=0.5"]


def report(results, name, source, url, start=None):
    results[name] = {
        "loaded": rig.rates(source, url, rig.LOADED),
        "alone": rig.rates(source, url, rig.ALONE),
        "start": start,
    }
    figures = f"loaded {rig.shown(results[name]['loaded'])}   alone {rig.shown(results[name]['alone'])}"
    print(f"{name:16} {figures}{f'   start {start:.0f} s' if start else ''}", flush=True)


@contextmanager
def plain_vllm(arguments, env):
    port = free_port()
    command = ["vllm", "serve", rig.MODEL, f"--served-model-name={CHAT_MODEL}", "--host=127.0.0.1", f"--port={port}"]
    with tempfile.TemporaryDirectory() as home:
        private = {"HOME": home, "TMPDIR": home, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        # Upstream's own files cannot answer without this one patch.
        private |= {"PYTHONPATH": str(PLUGIN), "VLLM_PLUGINS": "cpuserve_slot_mapping"}
        with rig.serving([oracle.VENV / "bin" / command[0], *command[1:], *arguments], port, private | env) as start:
            yield f"http://127.0.0.1:{port}", start


def others(results, source):
    for name, arguments, env in (("bare vLLM", BARE, {}), ("the guide's", GUIDE, {"VLLM_CPU_KVCACHE_SPACE": "4"})):
        with plain_vllm(arguments, env) as (url, start):
            report(results, name, source, url, start)
    for precision in ("f16", "bf16"):
        port = free_port()
        with rig.serving(llama.command(rig.MODEL, precision, port, 2, rig.LOADED.concurrency), port, {}):
            report(results, f"llama.cpp {precision}", source, f"http://127.0.0.1:{port}")


def greedy_answer(url):
    return traffic.ask(traffic.client(url), CHAT_MODEL, traffic.say("Tell me about rivers."), 64, temperature=0)


def ours(results, source, ops):
    url = f"http://127.0.0.1:{ops.bench.variables['vllm_port']}"
    ops.play("deploy")
    answer = greedy_answer(url)
    port, started = ops.instances("speed")[0]["port"], time.monotonic()
    ops.host("speed").check_output("systemctl restart %s", UNIT)
    restart = rig.seconds_until_healthy(port, started)
    rig.seconds_until_healthy(ops.bench.variables["vllm_port"], started)
    if greedy_answer(url) != answer:
        raise RuntimeError("the compiled model that was loaded answers otherwise than the one that was saved")
    report(results, "our defaults", source, url, restart)
    dtype = ops.plan_on("speed")["services"]["default"]["dtype"]
    lone = {"bench": {"isl": rig.ALONE.input_tokens, "osl": rig.ALONE.output_tokens}}
    ops.play("deploy", vllm_goal="latency", vllm_custom_workloads=lone, vllm_max_model_len=640)
    report(results, "our latency goal", source, url)
    tuning = ops.bench.folder / "tuning.yml"
    tuning.unlink(missing_ok=True)
    ops.play("tune")
    run = json.loads((ops.bench.folder / "tune.json").read_text())["hosts"]["speed"]["default"]
    print(
        "".join(f"    {trial['settings']}: {trial['scores']}, {trial['verdict']}\n" for trial in run["trials"]), end=""
    )
    ops.play("deploy", vllm_tuning_file=str(tuning))
    report(results, "our tuned result", source, url)
    return dtype, run


def ratios(results, model, dtype):
    operations, bandwidth = limits.measure(dtype)
    print(f"\nThis machine: {operations / 1e9:.0f} GFLOP/s in {dtype}, {bandwidth / 1e9:.1f} GB/s.")
    for kind, load, entrants in (
        ("loaded", rig.LOADED, ("our defaults", "our tuned result")),
        ("alone", rig.ALONE, ("our latency goal",)),
    ):
        rate = {name: statistics.median(result[kind]) for name, result in results.items()}
        limit = limits.best_rate(model, load, operations, bandwidth)
        peer = max(rate["llama.cpp f16"], rate["llama.cpp bf16"])
        for name in entrants:
            rivals = {"bare": rate["bare vLLM"], "the guide's": rate["the guide's"], "llama.cpp": peer}
            against = ", ".join(f"{rate[name] / other:.2f}x {rival}" for rival, other in rivals.items())
            print(f"{name}, {kind}: {against}; {rate[name] / limit:.0%} of the limit of {limit:.0f}")
    sooner = results["bare vLLM"]["start"] / results["our defaults"]["start"]
    print(f"A restart is {sooner:.1f}x as fast as bare vLLM's first start.")


def main(with_grid):
    model, results, bench = rig.prepare(), {}, BENCHES["speed"]
    llama.build()
    with rig.generator() as source:
        print("Output tokens a second: the median of three loads, and their range.", flush=True)
        others(results, source)
        with bench.running():
            dtype, run = ours(results, source, Operator(bench))
            ratios(results, model, dtype)
            if with_grid:
                grid.compare(source, Operator(bench), run)

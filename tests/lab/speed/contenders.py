"""Our weight formats and speculation against their peers, on the same cores and the same text.

Those that are compared form a heat. They are all up at once, and take turns in each round, in a shuffled order.
"""

import json
import os
import random
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import CHAT_MODEL
from lab.engine import VENV, downloaded, install_engine
from lab.speed import intervals, isa, limits, llama, loads, openvino
from lab.speed.servers import ADAPTED, bare_vllm, ours, with_adapter

MODEL = os.environ.get("MODEL") or "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ROUNDS = min(intervals.MOST, max(intervals.FEWEST, int(os.environ.get("ROUNDS") or intervals.MOST)))
SETTLED = 0.05
GIB = 1 << 30
BOTH = {"loaded": loads.LOADED, "alone": loads.ALONE}
TASKS = {name: loads.Task(name) for name in ("rag", "code", "summary")}
# It stays up from one heat to the next.
DEFAULT = "our default"
# Each heat's loads and contenders, which must fit in 24 GiB together. One contender is in twice, to show the noise.
# zentorch runs only on request, since it needs an AMD CPU with AVX-512.
HEATS = {
    "16-bit": (
        BOTH,
        {
            DEFAULT: ours,
            "bare vLLM": bare_vllm,
            "llama.cpp f16": partial(llama.server, precision="f16"),
            "llama.cpp f16 again": partial(llama.server, precision="f16"),
        },
    ),
    "8-bit": (
        BOTH,
        {
            "our int8": partial(ours, weight_format="int8"),
            "llama.cpp Q8_0": partial(llama.server, precision="Q8_0"),
            "llama.cpp Q4_K_M": partial(llama.server, precision="Q4_K_M"),
            "OpenVINO int8": partial(openvino.server, precision="int8"),
        },
    ),
    "ngram": (
        TASKS,
        {
            DEFAULT: ours,
            "our ngram": partial(ours, speculation="ngram"),
            "llama.cpp f16 ngram": partial(llama.server, precision="f16", ngram=True),
        },
    ),
    "openvino": (
        BOTH,
        {
            DEFAULT: ours,
            "OpenVINO f16": partial(openvino.server, precision="f16"),
            "llama.cpp f16": partial(llama.server, precision="f16"),
        },
    ),
    "zentorch": (BOTH, {DEFAULT: ours, "our zentorch": partial(ours, zentorch=True)}),
    "adapter": (
        BOTH,
        {DEFAULT: ours, "our adapter": partial(with_adapter, name=ADAPTED), "our base beside it": with_adapter},
    ),
    "draft": (TASKS, {DEFAULT: ours, "our draft": lambda model: ours(model, draft=downloaded(CHAT_MODEL))}),
}


def on_the_engines_python(script, model, given=None):
    command = [VENV / "bin/python", "-P", Path(__file__).with_name(script), model]
    return json.loads(
        subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def race(servers, heats_loads, texts):
    """By load and contender: the speed in each round, and the last answer. And by contender, its memory."""
    rates, answers, chance = defaultdict(lambda: defaultdict(list)), defaultdict(dict), random.Random(0)
    peaks = Counter()
    for turn in range(ROUNDS):
        for kind, load in heats_loads.items():
            if turn >= intervals.FEWEST and all(intervals.mean(one).margin <= SETTLED for one in rates[kind].values()):
                continue
            for name in chance.sample(list(servers), len(servers)):
                # The kernel may have dropped mapped weights while it was the others' turn.
                loads.send(servers[name], loads.Load(1, 2, 2).bodies(texts, 0))
                replies, rate = loads.send(servers[name], load.bodies(texts, turn))
                rates[kind][name].append(rate)
                peaks[name] = max(peaks[name], servers[name].memory())
                answers[kind][name] = replies[0]["choices"][0].get("text")
                print(f"  {time.strftime('%T')} round {turn + 1}, {kind}, {name}: {rate:.2f}", flush=True)
    return rates, answers, peaks


def run_heat(heat, model, texts, default):
    """Returns each contender's answers, for the judging of their quality."""
    heats_loads, contenders = HEATS[heat]
    with ExitStack() as stack:
        servers = {
            name: default() if name == DEFAULT else stack.enter_context(start(model))
            for name, start in contenders.items()
            # It chooses some kernels from the CPU's own flags, and fails when its oneDNN is held below them.
            if not (isa.HELD and name.startswith("OpenVINO"))
        }
        # Either of these warms each up.
        judged = {name: loads.answers_for_quality(one, texts) for name, one in servers.items() if heats_loads is BOTH}
        judged = {name: judged[name] for name in judged if name not in ("llama.cpp f16 again", "our adapter")}
        for server in servers.values() if heats_loads is TASKS else ():
            loads.send(server, loads.Load(1, 16, 16).bodies(texts, 0))
        rates, answers, peaks = race(servers, heats_loads, texts)
        print(f"\nHeat {heat}, in output tokens a second, with 95% intervals")
        for name, server in servers.items():
            speeds = "; ".join(f"{kind} {intervals.mean(rates[kind][name])}" for kind in heats_loads)
            planned = f" of {server.planned_bytes / GIB:.2f} planned" if server.planned_bytes else ""
            print(f"{name:20} {speeds}; {peaks[name] / GIB:.2f} GiB{planned}", *server.kernel_libraries())
    report_ratios(rates)
    for kind, by_name in answers.items() if heats_loads is TASKS else ():
        for name, answer in by_name.items():
            shared = len(list(takewhile(bool, map(str.__eq__, answer, by_name[DEFAULT]))))
            print(f"{kind}, {name}: the first {shared} of {len(answer)} characters are those of our default")
    return judged


def report_ratios(rates):
    names = list(next(iter(rates.values())))
    for name in (name for name in names if name.startswith("our") or name.endswith("again")):
        for other in [name.removesuffix(" again")] if name.endswith("again") else names:
            if other != name:
                shown = "; ".join(f"{kind} {intervals.ratio(one[name], one[other])}" for kind, one in rates.items())
                print(f"{name} / {other}: {shown}", flush=True)


def report_limits(model):
    dtype = "bfloat16" if isa.host()["native_bf16"] else "float32"
    operations, bandwidth = limits.measure(dtype)
    print(f"This machine: {operations / 1e9:.0f} GFLOP/s in {dtype}, and {bandwidth / 1e9:.1f} GB/s.")
    # An instruction does twice as much in int8.
    for bits in (16, 8):
        best = partial(limits.best_rate, describe(Folder(model)), operations=operations * 16 / bits)
        shown = (f"{kind} {best(load, bandwidth=bandwidth, weight_bytes=bits // 8):.1f}" for kind, load in BOTH.items())
        print(f"Its limit at {bits} bits: {'; '.join(shown)}")


def report_quality(model, judged):
    for name, found in on_the_engines_python("reference.py", model, judged).items() if judged else ():
        divergence = "not reported" if found["mean_kl"] is None else f"{found['mean_kl']:.4f}"
        agreement = f"{found['same_top_token']:.1%} of {found['tokens']}"
        print(f"{name:20} KL {divergence}; same top token {agreement}", flush=True)


def main(heats):
    install_engine()
    model = downloaded(MODEL)
    heats = heats or [heat for heat in HEATS if heat != "zentorch"]
    if any(name.startswith(("llama", "OpenVINO")) for heat in heats for name in HEATS[heat][1]):
        llama.build()
        openvino.prepare(model)
    texts = on_the_engines_python("texts.py", model)
    report_limits(model)
    with ExitStack() as stack:
        default = cache(lambda: stack.enter_context(ours(model)))
        for heat in heats:
            report_quality(model, run_heat(heat, model, texts, default))

"""Our weight formats and speculation against their peers, on the same cores and the same text.

Those that are compared form a heat. They are all up at once, and take turns in each round, in a shuffled order.
"""

import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache, partial
from itertools import permutations, takewhile
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import BUILD, CHAT_MODEL, shapes
from lab.engine import add_tokenizer, downloaded, install_engine, on_its_python, random_checkpoint
from lab.speed import intervals, isa, limits, llama, loads, openvino
from lab.speed.servers import ADAPTED, AT_ONCE, LENGTH, bare_vllm, ours, with_adapter

MODEL = os.environ.get("MODEL") or "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ROUNDS = min(intervals.MOST, int(os.environ.get("ROUNDS") or intervals.MOST))
# MODEL may name one of these too: a model's own layers with random weights, their layout, and how often they repeat.
SHAPES = {
    "gpt-oss-20b-layers": (shapes.GPT_OSS_20B | {"num_hidden_layers": 2}, "mxfp4", 3),
    "qwen3-30b-layers": (shapes.QWEN3_30B | {"num_hidden_layers": 1}, "plain", 4),
}
SETTLED = 0.05
GIB = 1 << 30
BOTH = {"loaded": loads.LOADED, "alone": loads.ALONE}
TASKS = {name: loads.Task(name) for name in ("rag", "code", "summary")}
# It stays up from one heat to the next.
DEFAULT = "our default"
# llama.cpp is faster with flash attention, except sometimes for a lone request.
NO_FLASH = ", no flash"


def llama_at_its_best(precision):
    name, start = f"llama.cpp {precision}", partial(llama.server, precision=precision)
    return {name: start, name + NO_FLASH: partial(start, flash=False)}


# Each heat's loads and contenders, which must fit in 24 GiB together.
# zentorch runs only on request, since it needs an AMD CPU with AVX-512.
HEATS = {
    "16-bit": (BOTH, {DEFAULT: ours, **llama_at_its_best("f16")}),
    "8-bit": (
        BOTH,
        {
            "our int8": partial(ours, weight_format="int8"),
            **llama_at_its_best("Q8_0"),
            "OpenVINO int8": partial(openvino.server, precision="int8"),
        },
    ),
    "4-bit": (BOTH, {"our int4": partial(ours, weight_format="int4"), **llama_at_its_best("Q4_K_M")}),
    "long": (
        {"first token": loads.LONG},
        {
            "our default, long": partial(ours, max_model_len=LENGTH * AT_ONCE, concurrency=1),
            "llama.cpp f16": partial(llama.server, precision="f16", slots=1),
        },
    ),
    "gguf": (
        {**BOTH},
        {"our default, GGUF": partial(llama.deployed, precision="Q4_K_M"), **llama_at_its_best("Q4_K_M")},
    ),
    "bare": (BOTH, {DEFAULT: ours, "bare vLLM": bare_vllm}),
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


def race(servers, heats_loads, texts):
    """By load and contender: the speed in each round, and the last answer. And by contender, its memory."""
    rates, answers, chance = defaultdict(lambda: defaultdict(list)), defaultdict(dict), random.Random(0)
    peaks = Counter()
    for turn in range(ROUNDS):
        for kind, load in heats_loads.items():
            if turn >= intervals.FEWEST and all(intervals.mean(one).margin <= SETTLED for one in rates[kind].values()):
                continue
            names = [name for name in servers if kind == "alone" or not name.endswith(NO_FLASH)]
            for name in chance.sample(names, len(names)):
                # The kernel may have dropped mapped weights while it was the others' turn.
                loads.send(servers[name], loads.Load(1, 2, 2).bodies(texts, 0))
                replies, rate = loads.send(servers[name], load.bodies(texts, turn))
                rates[kind][name].append(rate)
                peaks[name] = max(peaks[name], servers[name].memory())
                answers[kind][name] = replies[0]["choices"][0].get("text")
                print(f"  {time.strftime('%T')} round {turn + 1}, {kind}, {name}: {rate:.4g}", flush=True)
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
        names = [name for name in servers if heats_loads is BOTH and not name.endswith((NO_FLASH, "adapter"))]
        judged = {name: loads.answers_for_quality(servers[name], texts) for name in names}
        for server in servers.values() if heats_loads is TASKS else ():
            loads.send(server, loads.Load(1, 16, 16).bodies(texts, 0))
        rates, answers, peaks = race(servers, heats_loads, texts)
        print(f"\nHeat {heat}, in output tokens a second, with 95% intervals")
        for name, server in servers.items():
            speeds = "; ".join(
                f"{kind} {intervals.mean(rates[kind][name])}" for kind in heats_loads if name in rates[kind]
            )
            planned = f" of {server.planned_bytes / GIB:.2f} planned" if server.planned_bytes else ""
            print(f"{name:20} {speeds}; {peaks[name] / GIB:.2f} GiB{planned}", *server.kernel_libraries())
    report_ratios(rates)
    for kind, by_name in answers.items() if heats_loads is not BOTH else ():
        expected = next(by_name[name] for name in by_name if name.startswith(DEFAULT))
        for name, answer in by_name.items():
            shared = len(list(takewhile(bool, map(str.__eq__, answer, expected))))
            print(f"{kind}, {name}: the first {shared} of {len(answer)} characters are those of our default")
    return judged


def report_ratios(rates):
    for kind, by_name in rates.items():
        for name, other in permutations(by_name, 2):
            if name.startswith("our"):
                print(f"{kind}, {name} / {other}: {intervals.ratio(by_name[name], by_name[other])}", flush=True)


def report_limits(model):
    dtype = "bfloat16" if isa.host()["native_bf16"] else "float32"
    operations, bandwidth = limits.measure(dtype)
    print(f"This machine: {operations / 1e9:.0f} GFLOP/s in {dtype}, and {bandwidth / 1e9:.1f} GB/s.")
    # An instruction does twice as much in int8.
    for bits in (16, 8, 4):
        best = partial(limits.best_rate, describe(Folder(model)), operations=operations * (1 if bits == 16 else 2))
        shown = (f"{kind} {best(load, bandwidth=bandwidth, weight_bytes=bits / 8):.1f}" for kind, load in BOTH.items())
        print(f"Its limit at {bits} bits: {'; '.join(shown)}")


def report_quality(model, judged):
    for name, found in on_its_python("speed/reference.py", model, given=judged).items():
        divergence = "not reported" if found["mean_kl"] is None else f"{found['mean_kl']:.4f}"
        agreement = f"{found['same_top_token']:.1%} of {found['tokens']}"
        print(f"{name:20} KL {divergence}; same top token {agreement}", flush=True)


def made_up(name):
    """Its vocabulary is a small model's, or the output layer would outweigh its few others."""
    config, layout, times = SHAPES[name]
    folder = BUILD / "models" / name
    if not (folder / "tokenizer.json").exists():
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            random_checkpoint(Path(scratch), config | {"vocab_size": 49152}, *{layout} - {"plain"})
            on_its_python("repeat_layers.py", f"{scratch}/{layout}", folder, str(times))
        add_tokenizer(folder)
    return folder


def main(heats):
    install_engine()
    model = made_up(MODEL) if MODEL in SHAPES else downloaded(MODEL)
    heats = heats or [heat for heat in HEATS if heat != "zentorch"]
    if any(name.startswith(("llama", "OpenVINO")) for heat in heats for name in HEATS[heat][1]):
        llama.build()
    if not isa.HELD and any(name.startswith("OpenVINO") for heat in heats for name in HEATS[heat][1]):
        openvino.prepare(model)
    texts = on_its_python("speed/texts.py", model)
    report_limits(model)
    with ExitStack() as stack:
        default = cache(lambda: stack.enter_context(ours(model)))
        for heat in heats:
            judged = run_heat(heat, model, texts, default)
            # Random weights find every token about as likely, however they are rounded.
            if judged and MODEL not in SHAPES:
                report_quality(model, judged)

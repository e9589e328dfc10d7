"""Holds predicted speeds to real vLLM after a calibration, and to published results from the catalogue alone."""

import json
import math
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from ansible_collections.cpuserve.llm.plugins.module_utils._install.engine_python import reports_in
from ansible_collections.cpuserve.llm.plugins.module_utils._load.generator import Load, Target, generator_process
from ansible_collections.cpuserve.llm.plugins.module_utils._load.meter import client_figures
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.speed import calibration_orders
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.arrivals import (
    capacity_per_minute,
    random_arrivals,
    waits_for,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import TESTED_VERSION
from lab import BUILD, shapes
from lab.engine import PYTHON, VENV, add_tokenizer, downloaded, engine_environment, install_engine
from lab.speed import isa
from lab.speed.servers import AT_ONCE, HOME, SERVED, ours
from support import planning, published, traffic

# Nothing may be fitted to these cases.
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
WORKLOADS, LEVELS = ((128, 128), (768, 32)), (1, AT_ONCE)
MIXTURE, MIXTURE_WORKLOADS = "ibm-granite/granite-3.1-1b-a400m-instruct", ((128, 64), (512, 32), (32, 96))
# The overheads are fitted to these, which have random weights.
FITTING_SHAPES = {
    "shallow": shapes.llama(512, 6, 8, 8, 2048, 49152),
    "deep": shapes.llama(768, 20, 12, 4, 2048, 49152),
    "wide": shapes.llama(1536, 8, 12, 2, 8960, 49152),
    "routed": shapes.QWEN3_30B
    | {"hidden_size": 768, "num_hidden_layers": 16, "num_attention_heads": 12, "head_dim": 64, "vocab_size": 49152}
    | {"num_experts": 24, "num_experts_per_tok": 4, "moe_intermediate_size": 384},
}
FITTING_WORKLOADS, FITTING_LEVELS = ((96, 80), (600, 40)), (1, 6)
SETTINGS = {"max_model_len": 1024, "concurrency": AT_ONCE, "kv_cache_space": 2}
RANDOM_WORKLOAD = {"isl": 256, "osl": 32}
TOLERANCE = 0.25


def calibrated_host(model):
    host = isa.host()
    record = {"plan": planning.plan(host, model, **SETTINGS), "models": {"default": model}}
    (order,) = calibration_orders(record | {"uses": {"default": {"version": TESTED_VERSION}}}, ["default"], host)
    env = isa.held(engine_environment(HOME) | order["env"])
    output = subprocess.check_output([VENV / "bin/python", *order["arguments"]], env=env, text=True)
    rates = json.loads(next(reports_in(output.splitlines(), "calibration")))
    print(model["name"], rates, flush=True)
    return host | {"measured_speed": {"calibrations": [order["setting"] | rates | {"date": "today"}]}}


def made_up(name):
    folder = BUILD / "models" / f"shape-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(FITTING_SHAPES[name]))
    add_tokenizer(folder)
    return folder


def errors_of(folder, workloads, levels, **options):
    model = describe(Folder(folder))
    host = calibrated_host(model)
    target = Target(planning.service(host, model, **SETTINGS).interface, str(folder), SERVED)
    with ours(folder, **SETTINGS, **options) as server, generator_process(PYTHON, target, 0) as generator:
        url = f"http://127.0.0.1:{server.port}"
        generator.run(url, Load(4, 4, 64, 8), lambda: None)
        for prompt, answer in workloads:
            custom = {"custom_workloads": {"case": {"isl": prompt, "osl": answer}}, "workload": "case"}
            for level in levels:
                asked = SETTINGS | custom | {"concurrency": level}
                predicted = planning.service(host, model, **asked).speed.levels[-1]
                found = client_figures(
                    generator.run(url, Load(level, max(4, 2 * level), prompt, answer), lambda: None), {}
                )
                measured = {key: found[key]["p50"] if key.endswith("_ms") else found[key] for key in published.FIGURES}
                errors = {key: predicted[key] / value - 1 for key, value in measured.items()}
                shown = "; ".join(f"{key} {measured[key]:.1f} ({error:+.0%})" for key, error in errors.items())
                print(f"{folder.name} {prompt}:{answer} x {level}: {shown}", flush=True)
                yield max(map(abs, errors.values()))


def against_the_engine(cases=()):
    install_engine()
    HOME.mkdir(exist_ok=True)
    print("Each figure is measured, and the prediction's error follows it.")
    if "fitting" in cases:
        dummy = ["--load-format=dummy"]
        found = (errors_of(made_up(one), FITTING_WORKLOADS, FITTING_LEVELS, extra_args=dummy) for one in FITTING_SHAPES)
    elif "mixture" in cases:
        found = [errors_of(downloaded(MIXTURE), MIXTURE_WORKLOADS, LEVELS)]
    else:
        found = (errors_of(downloaded(name), WORKLOADS, LEVELS) for name in MODELS)
    worst = [error for errors in found for error in errors]
    print(f"{sum(error <= TOLERANCE for error in worst)} of {len(worst)} cases have all within {TOLERANCE:.0%}.")


def first_tokens(url, arrivals):
    """The wait of a request that is sent at each of those milliseconds, whatever became of the others."""
    api, chance, start = traffic.client(url), random.Random(0), time.monotonic()
    prompts = [chance.choices(range(100, 40000), k=RANDOM_WORKLOAD["isl"]) for _ in arrivals]

    def wait_of(prompt, arrival):
        time.sleep(max(0, start + arrival / 1000 - time.monotonic()))
        options = {"max_tokens": RANDOM_WORKLOAD["osl"], "extra_body": {"ignore_eos": True, "cache_salt": str(start)}}
        answer = api.completions.with_streaming_response.create(model=SERVED, prompt=prompt, stream=True, **options)
        with answer as response:
            times = [time.monotonic() for _line in response.iter_lines()]
        return 1000 * (times[0] - start) - arrival

    with ThreadPoolExecutor(64) as pool:
        return sorted(pool.map(wait_of, prompts, arrivals))


def against_random_arrivals():
    """A few hundred requests are a small sample of the tail, so the prediction for those very arrivals is shown too."""
    install_engine()
    HOME.mkdir(exist_ok=True)
    model = describe(Folder(downloaded(MODELS[0])))
    custom = {"custom_workloads": {"case": RANDOM_WORKLOAD}, "workload": "case"}
    service = planning.service(calibrated_host(model), model, **SETTINGS, **custom)
    with ours(model["name"], **SETTINGS) as server:
        url, capacity = f"http://127.0.0.1:{server.port}", capacity_per_minute(service)
        first_tokens(url, [0, 0, 0, 4000])
        for share, count in ((0.5, 200), (0.8, 300)):
            arrivals = random_arrivals(share * capacity)
            waits = first_tokens(url, arrivals[:count])
            found = waits[math.ceil(0.95 * count) - 1]
            planned, same = (waits_for(service, times).p95_ms / found - 1 for times in (arrivals, arrivals[:count]))
            print(f"{share:.0%} of {capacity:.0f} a minute: median {waits[count // 2]:.0f} ms, p95 {found:.0f} ms.")
            print(f"The plan's p95 is off by {planned:+.0%}, and that for these arrivals by {same:+.0%}.", flush=True)


def against_published_results():
    cases = list(map(published.Case, published.RESULTS))
    verdicts = published.left_out_in_turn(cases)
    for case, (ratios, _doubt) in zip(cases, verdicts, strict=True):
        print(*case.result[:5], "; ".join(f"{name} {ratio - 1:+.0%}" for name, ratio in ratios.items()))
    error, within = published.summary(verdicts)
    print(f"Each left out in turn: the median error is {error:.0%}, and the range holds {within:.0%} of the figures.")
    print("Fitted to all:", published.fit(cases))

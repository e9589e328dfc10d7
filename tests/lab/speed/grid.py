"""Holds tune's choice against twelve settings that are each deployed and measured in full."""

import itertools
import statistics

import yaml

from lab.speed import rig

GRID = [
    {"dtype": dtype, "enforce_eager": eager, **layout}
    for dtype, layout, eager in itertools.product(
        ("bfloat16", "float32"), ({}, {"front_end_cores": 1}, {"replicas": 2}), (False, True)
    )
]


def compare(source, ops, run):
    url, file = f"http://127.0.0.1:{ops.bench.variables['vllm_port']}", ops.bench.folder / "grid.yml"
    load, medians = rig.Load(8, 8, 256, 64), {}
    for label, settings in (("tune's choice", run["settings"]), *((str(settings), settings) for settings in GRID)):
        file.write_text(yaml.safe_dump({"format_version": 1, "results": [{"when": run["when"], "settings": settings}]}))
        ops.play("deploy", vllm_tuning_file=str(file))
        if "tuning_stale" in {warning["code"] for warning in ops.plan_on("speed")["warnings"]}:
            raise RuntimeError(f"{settings} were not applied")
        rates = rig.rates(source, url, load)
        medians[label] = statistics.median(rates)
        print(f"{label:72} {rig.shown(rates)}", flush=True)
    chosen = medians.pop("tune's choice")
    print(f"In {len(run['trials'])} trials, tune reached {chosen / max(medians.values()):.0%} of the grid's best.")

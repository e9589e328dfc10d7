"""From a `vllm serve` of an operator's own to our variables."""

from __future__ import annotations

import json
import math
import re

from ...._base.refusal import Refusal
from ...._settings.service import TESTED_VERSION
from ...migration import ON_A_GPU, PLANNED, Dialect, Migration, Option, environment_options, translate_dtype
from ..versions import release
from .environment import BIND_VARIABLE, KV_VARIABLE, RESERVED_ENV
from .parsing import SHORT_FLAGS, parse_arguments

SAME_VALUE = {
    "--revision": "model_revision",
    "--max-model-len": "max_model_len",
    "--kv-cache-dtype": "kv_cache_dtype",
    "--tool-call-parser": "tool_parser",
    "--reasoning-parser": "reasoning_parser",
    "--data-parallel-size": "replicas",
    "--shutdown-timeout": "drain_timeout",
}
SWITCHES = {"--enable-prefix-caching": "prefix_caching", "--enforce-eager": "enforce_eager"}
DROPPED = {
    **dict.fromkeys(("--gpu-memory-utilization", "--cpu-offload-gb", "--disable-custom-all-reduce"), ON_A_GPU),
    **dict.fromkeys(("--tensor-parallel-size", "--pipeline-parallel-size", "--distributed-executor-backend"), PLANNED),
    **dict.fromkeys(("--enable-lora", "--max-loras", "--max-lora-rank", "--max-cpu-loras"), "vllm_adapters sets it"),
    "--enable-auto-tool-choice": "vllm_tool_parser turns it on",
    "--download-dir": "models are downloaded anew, to vllm_models_dir",
    "--quantization": "the checkpoint names its own. vllm_weight_format quantises any other",
    "--block-size": "128 suits the CPU's attention kernels",
}


def translate(migration: Migration) -> None:
    loose, flags = migration.options(_takes)
    options = [Option(_spelt(one.name), one.values) for one in flags]
    if loose and not any(one.name == "--model" for one in options):
        options.insert(0, Option("the model", [loose.pop(0)]))
    migration.leave(loose)
    address: dict[str, Option] = {}
    for option in migration.usable([*options, *environment_options(migration.launch)], ("--api-key", "VLLM_API_KEY")):
        if option.name in ("--host", "--port"):
            address[option.name[2:]] = option
        elif option.name in ("the model", "--model"):
            migration.model(option.name, option.value)
            if option.value.startswith("/") and not any(one.name == "--served-model-name" for one in options):
                migration.unless_given("served_names", [option.value], "vLLM's clients call a folder by its path")
        elif option.name.startswith("-"):
            _flag(option, migration)
        else:
            _variable(option, options, migration)
    migration.unless_given("max_model_len", "auto", "vLLM takes the model's whole length, and a workload's is shorter")
    migration.listen(address, "8000")


def _spelt(flag: str) -> str:
    stem, dot, key = flag.partition(".")
    return SHORT_FLAGS.get(stem, stem.replace("_", "-")) + dot + key


def _takes(flag: str) -> str:
    table = release(TESTED_VERSION).table
    name = table.spellings.get(_spelt(flag))
    return table.flags[name].takes if name else "many"


def _flag(option: Option, migration: Migration) -> None:
    name, switch = option.name, option.name.replace("--no-", "--", 1)
    if name == "--config":
        raise Refusal("migration", "Its settings are in the file that --config names. Write them as flags instead.")
    if name in DROPPED:
        migration.drop(name, DROPPED[name])
    elif name in SAME_VALUE:
        migration.set(name, SAME_VALUE[name], option.value)
    elif switch in SWITCHES:
        migration.set(name, SWITCHES[switch], name == switch)
    elif name == "--dtype":
        translate_dtype(option, migration)
    elif name == "--served-model-name":
        migration.set(name, "served_names", option.values)
    elif name in ("--lora-modules", "--allowed-origins"):
        _json_flag(option, migration)
    else:
        _pass_on(option, migration)


def _json_flag(option: Option, migration: Migration) -> None:
    try:
        if option.name == "--allowed-origins":
            migration.set(option.name, "cors_origins", json.loads(option.value))
            return
        described = [json.loads(text) for text in option.values if text.startswith("{")]
        pairs = [text.split("=", 1) for text in option.values if not text.startswith("{")]
        pairs += [[one["name"], one["path"]] for one in described]
        migration.adapters(option.name, dict(pairs))
    except (ValueError, KeyError, TypeError, RecursionError):
        migration.drop(option.name, "its value is not in a form that vLLM reads")


def _pass_on(option: Option, migration: Migration) -> None:
    values = migration.on_host(option.name, option.values)
    if values is None:
        return
    words = [f"{option.name}={values[0]}"] if len(values) == 1 and option.name[1] == "-" else [option.name, *values]
    try:
        parse_arguments(words, "vllm_extra_args", release(TESTED_VERSION))
    except Refusal as refusal:
        migration.drop(option.name, refusal.text.rstrip("."))
    else:
        migration.keep(option.name, words)


def _variable(option: Option, flags: list[Option], migration: Migration) -> None:
    name, value = option.name, option.value
    if name == KV_VARIABLE and value.isdecimal():
        counts = (one.value for one in flags if one.name in ("--tensor-parallel-size", "--data-parallel-size"))
        ranks = math.prod(int(count) for count in counts if count.isdecimal())
        migration.set(name, "kv_cache_space", f"{int(value) * ranks}GiB", "for all ranks together")
    elif name in (BIND_VARIABLE, "VLLM_CPU_NUM_OF_RESERVED_CPU") or name.startswith(("OMP_", "KMP_")):
        migration.drop(name, f"{PLANNED}. vllm_cores and vllm_reserved_cores bound it")
    elif name.startswith("VLLM_") and name not in (*RESERVED_ENV, KV_VARIABLE):
        if found := migration.on_host(name, [value]):
            migration.set(
                name, "extra_env", migration.variables.get("extra_env", {}) | {name: found[0]}, outcome="kept"
            )
    else:
        migration.environment(name, value)


DIALECT = Dialect(
    "vLLM",
    re.compile("vllm"),
    re.compile(r"vllm serve|vllm\.entrypoints\.(openai\.api_server|cli\.main serve)"),
    translate,
)

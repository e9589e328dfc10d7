"""Reads vLLM command-line arguments, so that those which the planner also sets can feed the plan."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import BeforeValidator

from ...._base.refusal import Refusal, closest, every_refusal
from ...._base.units import parse_engine_number
from ...._base.validation import Count, validated
from ...._plan.resolved_settings import Key, RequestedValues
from ...._settings.service import EngineSettings
from ..versions import Release
from .flags import Given, Passed, check_values, full_spelling

SHORT_FLAGS = {"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size", "-dp": "--data-parallel-size"}
SHORT_FLAGS |= {"-q": "--quantization", "-sc": "--speculative-config"}
VALUE_FLAGS: dict[str, Key] = {
    "--max-model-len": "max_model_len",
    "--block-size": "block_size",
    "--dtype": "dtype",
    "--kv-cache-dtype": "kv_cache_dtype",
    "--tensor-parallel-size": "tensor_parallel_size",
    "--tool-call-parser": "tool_parser",
    "--reasoning-parser": "reasoning_parser",
    "--served-model-name": "served_names",
    "--kv-cache-memory-bytes": "rank_kv_bytes",
    "--max-num-seqs": "max_num_seqs",
    "--max-num-batched-tokens": "batch_tokens",
}
SWITCHES: dict[str, Key] = {
    "--enable-prefix-caching": "prefix_caching",
    "--enforce-eager": "enforce_eager",
    "--enable-chunked-prefill": "chunked_prefill",
}
_ADDRESS = "replicas listen on loopback behind the gateway. Use vllm_bind_address and vllm_port"
RESERVED_FLAGS = {
    **dict.fromkeys(("--host", "--port", "--uds"), _ADDRESS),
    **dict.fromkeys(("--ssl-keyfile", "--ssl-certfile"), "the gateway ends TLS. Use vllm_tls_certificate"),
    "--api-key": "it would show in the process list and leaves routes open. Use vllm_api_keys",
    "--hf-token": "the service runs offline. Use vllm_hf_token",
    "--model": "use vllm_model",
    "--revision": "use vllm_model_revision",
    "--config": "the planner cannot see into that file. List its settings as arguments",
    "--num-gpu-blocks-override": "use vllm_kv_cache_space",
    "--data-parallel-size": "use vllm_replicas",
    "--pipeline-parallel-size": "use vllm_tensor_parallel_size",
    "--kv-offloading-size": "vLLM's own offloading does not run on a CPU. Use vllm_disk_cache_size",
    **dict.fromkeys(("--headless", "--grpc"), "the gateway needs each replica's HTTP server. Remove it"),
    "--help": "vLLM would print its help and exit. Remove it",
}
DROPPED_AT_ONE = ("--data-parallel-size", "--pipeline-parallel-size")
# Any other value starts more workers than the plan has placed, or none that serves.
ONLY_ONE = {
    "--data-parallel-size-local": "use vllm_replicas",
    "--nnodes": "a replica stays on one host. List more hosts in the inventory",
    "--prefill-context-parallel-size": "use vllm_tensor_parallel_size",
    "--decode-context-parallel-size": "use vllm_tensor_parallel_size",
}

Value = TypeVar("Value")
EngineCount = Annotated[int, BeforeValidator(lambda value: parse_engine_number(str(value)))]


class FlagSettings(EngineSettings):
    """Adds the settings that have a flag but no variable."""

    rank_kv_bytes: EngineCount | None = None
    max_num_seqs: Count | None = None
    batch_tokens: Annotated[Count, BeforeValidator(lambda value: parse_engine_number(str(value)))] | None = None
    chunked_prefill: bool | None = None


@dataclass
class Arguments:
    requested: RequestedValues
    others: Passed


def parse_arguments(items: Sequence[str], where: str, release: Release) -> Arguments:
    settings: dict[str, object] = {}
    others = Passed()
    requested = RequestedValues()
    with every_refusal() as checking:
        for flag, values in _flags(items, where):
            name = "--" + flag.removeprefix("--no-") if flag.startswith("--no-") else flag
            with checking():
                if name in SWITCHES or name in VALUE_FLAGS:
                    key = SWITCHES.get(name) or VALUE_FLAGS[name]
                    _set_once(settings, key, _value(flag, name, values, where), flag, where)
                elif not (name in DROPPED_AT_ONE and values == ["1"]):
                    name, given = _passed(flag, values, where, release)
                    _set_once(others, name, given, flag, where)
        with checking():
            requested = RequestedValues.of(validated(FlagSettings, settings, f"{where}: ")) if settings else requested
    return Arguments(requested, others)


def _passed(flag: str, values: list[str], where: str, release: Release) -> tuple[str, Given]:
    """A flag that the planner does not set keeps its words, and is filed under its full name."""
    words = [f"{flag}={values[0]}"] if len(values) == 1 and flag.startswith("--") else [flag, *values]
    if flag.startswith("-O"):
        flag, values = "--optimization-level", [flag[2:], *values] if flag[2:] else values
    written, dot, key = flag.partition(".")
    _refuse_reserved("--" + written.removeprefix("--no-") if written.startswith("--no-") else written, values, where)
    spelling = full_spelling(written, release, where)
    if spelling is None:
        _refuse_near_miss(written, where)
        return flag.replace("--no-", "--", 1), Given(words, values, written.startswith("--no-"))
    name = release.table.spellings[spelling]
    if spelling != written and name in (*VALUE_FLAGS, *SWITCHES, *RESERVED_FLAGS):
        _refuse_near_miss(written, where)
    _refuse_reserved(name, values, where)
    if release.is_known or name in (*VALUE_FLAGS, *SWITCHES):
        check_values(flag, name, values, release, where)
    if name in (*VALUE_FLAGS, *SWITCHES):
        raise Refusal("invalid_setting", f"{where} holds {flag:.80}, which the plan cannot read. Write {name} in full.")
    return name + dot + key, Given(words, values, spelling.startswith("--no-") and not name.startswith("--no-"))


def _refuse_reserved(name: str, values: list[str], where: str) -> None:
    advice = RESERVED_FLAGS.get(name) or (values != ["1"] and ONLY_ONE.get(name))
    if advice:
        raise Refusal("reserved_argument", f"{where} may not hold {name}: {advice}.")


def _flags(items: Sequence[str], where: str) -> list[tuple[str, list[str]]]:
    flags: list[tuple[str, list[str]]] = []
    for word in (word for item in items for word in _words(item.strip(), where)):
        if re.match(r"--?[A-Za-z]", word):
            name, equals, value = word.partition("=")
            # What follows a dot is a key inside a JSON setting, and keeps its underscores.
            stem, dot, key = name.partition(".")
            stem = stem.replace("_", "-")
            flags.append((SHORT_FLAGS.get(stem, stem) + dot + key, [value] if equals else []))
        elif flags and not word.startswith(("\u2013", "\u2014")):
            flags[-1][1].append(word)
        else:
            raise Refusal("invalid_setting", f"{where} holds {word!r:.60} where a flag should be. Start it with --.")
    return flags


def _words(item: str, where: str) -> list[str]:
    """An item may be a piece of a command line: "--a b", or "--a=b --c"."""
    if not item:
        return []
    if not re.match(r"--?[A-Za-z][\w.-]*(\s|=[^\s{\[]*\s+--[a-z]|=['\"].*['\"]$)", item):
        return [item]
    flag, *rest = item.split(None, 1)
    if rest and rest[0].startswith(("{", "[")) and "=" not in flag:
        return [flag, *rest]
    try:
        return shlex.split(item)
    except ValueError:
        text = f"{where}: {flag.partition('=')[0]} has an unclosed quote. Give its value as the next list item."
        raise Refusal("invalid_setting", text) from None


def _value(flag: str, name: str, values: list[str], where: str) -> bool | str | list[str]:
    if name in SWITCHES:
        if values:
            raise Refusal("invalid_setting", f"{where}: {flag} takes no value. Write {name} or --no-{name[2:]}.")
        return flag == name
    if name == "--served-model-name" and values:
        return values
    if len(values) != 1 or not values[0] or flag != name:
        raise Refusal("invalid_setting", f"{where}: {flag} takes one value. Write {name}=VALUE.")
    return values[0]


def _refuse_near_miss(name: str, where: str) -> None:
    """vLLM would take an abbreviation behind the plan's back, and die of a typo minutes into the deployment."""
    for known in (*VALUE_FLAGS, *SWITCHES, *RESERVED_FLAGS):
        abbreviation = len(name) > 3 and known.startswith(name)
        typo = len(known) > 10 and abs(len(name) - len(known)) <= 3 and closest(name, [known], cutoff=0.89)
        if abbreviation or typo:
            raise Refusal("invalid_setting", f"{where} holds {name}, which is not a vLLM flag. Did you mean {known}?")


def _set_once(values: dict[str, Value], key: str, value: Value, flag: str, where: str) -> None:
    if values.setdefault(key, value) != value:
        raise Refusal("conflict", f"{where} gives {flag} twice, with different values. Keep one.")

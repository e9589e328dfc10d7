"""SGLang against vLLM, each as the planner sets it up, on prompts that share a prefix and on prompts that do not."""

import subprocess
from dataclasses import replace
from typing import NamedTuple

from ansible_collections.cpuserve.llm.plugins.module_utils._install.staging import add_code
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from lab import BUILD, wheels
from lab.engine import PYTHON, VENV, downloaded, install_engine, on_its_python
from lab.speed import intervals, loads
from lab.speed.contenders import GIB, race, report_ratios
from lab.speed.servers import AT_ONCE, ours

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
OVERLAY = BUILD / "sglang"
PROMPT, ANSWER = 480, 16


class Prefixed(NamedTuple):
    """The prefix is the same in every round, and all else is new."""

    shared: int

    def bodies(self, texts, turn):
        text, marks = texts["stream"], range(1000 + turn * AT_ONCE, 1000 + (turn + 1) * AT_ONCE)
        prompts = ([*text[: self.shared], mark, *text[self.shared : PROMPT - 1]] for mark in marks)
        return [{"prompt": prompt, "max_tokens": ANSWER, "ignore_eos": True} for prompt in prompts]


# vLLM reuses whole blocks of 128 tokens, and SGLang single tokens. This prefix ends in the middle of a block.
LOADS = {"448 shared": Prefixed(448), "none shared": Prefixed(0)}


def install_sglang():
    overlay = find_engine("sglang").overlay(False, "auto")
    install = ["uv", "pip", "install", "--quiet", "--system-certs", "--no-deps", f"--python={VENV}"]
    subprocess.run([*install, f"--target={OVERLAY}", *overlay["requirements"], wheels.torchvision_wheel()], check=True)
    add_code(overlay, PYTHON, OVERLAY)


def main():
    install_engine()
    install_sglang()
    model = downloaded(MODEL)
    texts = on_its_python("speed/texts.py", model)
    with ours(model) as vllm, ours(model, overlay=OVERLAY, engine="sglang") as sglang:
        servers = {"our SGLang": replace(sglang, uncached=dict), "vLLM": replace(vllm, uncached=dict)}
        for server in servers.values():
            loads.send(server, LOADS["448 shared"].bodies(texts, 100)[:2])
        rates, _answers, peaks = race(servers, LOADS, texts)
    for name, server in servers.items():
        speeds = "; ".join(f"{kind} {intervals.mean(rates[kind][name])}" for kind in LOADS)
        print(f"{name:12} {speeds}; {peaks[name] / GIB:.2f} GiB of {server.planned_bytes / GIB:.2f} planned")
    report_ratios(rates)

"""Decides whether a service may use the kernels that it cannot do without, before any service is touched.

python -m cpuserve_vllm.trial KERNEL[,KERNEL] [--most-kl=LIMIT] [--dtype=DTYPE] [--trust-remote-code] FOLDER
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from .kernels import problem_with
from .self_test import IN_THIS_PROCESS

FIX = "Set vllm_weight_format to auto."


def judge(kernels: str, most_kl: float | None, **model: object) -> tuple[bool, str]:
    """With a limit, the only kernel is that of a weight format."""
    for kernel in kernels.split(","):
        if problem := problem_with(kernel):
            return False, f"The {kernel} kernel failed its test: {problem}. {FIX[:-1]}, with an unquantised model."
    if most_kl is None:
        return True, ""
    from .layers.quality import SAMPLE, measure

    drift = measure(kernels, SAMPLE.read_text(encoding="utf-8"), **model)
    text = (
        f"Against the model's own weights, over {drift.tokens} tokens, {kernels} has a mean KL divergence of "
        f"{drift.mean_kl:.4f}, picks the same top token {drift.same_top_token:.1%} of the time, and changes "
        f"perplexity by {drift.perplexity_ratio - 1:+.1%}. The limit is a divergence of {most_kl:g}."
    )
    return (True, text) if drift.mean_kl <= most_kl else (False, f"{text} {FIX}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels")
    parser.add_argument("model")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--most-kl", type=float)
    parser.add_argument("--trust-remote-code", action="store_true")
    # An engine may be serving beside this. It must get the cores first, and must not be the one killed for memory.
    Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(19)
    os.environ.update(IN_THIS_PROCESS, OMP_WAIT_POLICY="passive", KMP_BLOCKTIME="0")
    passed, text = judge(**vars(parser.parse_args()))
    print("\ntrial", json.dumps({"passed": passed, "text": text}), flush=True)


if __name__ == "__main__":
    main()

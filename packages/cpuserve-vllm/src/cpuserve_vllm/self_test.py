"""Shows that an installation can serve, before any service depends on it.

vLLM imports and starts even where its first request would fail. So this runs one: a tiny model with random weights
goes through the scheduler, the KV cache, the attention kernels and the sampler, which needs the C++ compiler.

python -m cpuserve_vllm.self_test DTYPE
"""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from . import patches
from .kernels import problem_with

if TYPE_CHECKING:
    from vllm.config.model import ModelDType

MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 256,
    "vocab_size": 256,
}
# For an engine that runs beside those that are serving.
IN_THIS_PROCESS = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
}
# The prompt runs past the end of the cache's first block.
PROMPT_TOKENS = 130
ANSWER_TOKENS = 4


def answer_one_request(dtype: ModelDType) -> None:
    import vllm
    import vllm.entrypoints.cli.serve  # the web server, and all that it needs

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODEL))
        engine = vllm.LLM(
            model=folder,
            load_format="dummy",
            skip_tokenizer_init=True,
            enforce_eager=True,
            dtype=dtype,
            max_num_seqs=1,
            kv_cache_memory_bytes=1 << 20,
        )
        sampling = vllm.SamplingParams(max_tokens=ANSWER_TOKENS, ignore_eos=True, temperature=0.3, top_p=0.9)
        reply = engine.generate({"prompt_token_ids": [5] * PROMPT_TOKENS}, sampling, use_tqdm=False)[0]
    tokens = len(reply.outputs[0].token_ids)
    if tokens != ANSWER_TOKENS:
        raise RuntimeError(f"it answered with {tokens} tokens, not {ANSWER_TOKENS}")


def try_the_float16_kernel() -> None:
    """An engine makes the same test as it starts. This tells the operator before any has been restarted."""
    if "kernels" not in patches.wanted() or platform.machine() != "x86_64" or not importlib.util.find_spec("torch"):
        return
    if problem := problem_with("float16"):
        print(f"self-test-note The weight format auto will fall back to native, as float16 failed its test: {problem}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype", help="one that is planned for this host, since another may need instructions it lacks")
    dtype = parser.parse_args().dtype
    # If memory runs out, the kernel must take this process and not an engine that is serving.
    Path("/proc/self/oom_score_adj").write_text("1000")
    os.environ.update(IN_THIS_PROCESS, OMP_NUM_THREADS="1")
    # vLLM and PyTorch read some of those as they are imported.
    from vllm.platforms import current_platform

    cpu = current_platform.is_cpu()
    print("\nself-test", json.dumps({"version": importlib.metadata.version("vllm"), "cpu": cpu}), flush=True)
    if cpu:
        answer_one_request(dtype)
        try_the_float16_kernel()


if __name__ == "__main__":
    main()

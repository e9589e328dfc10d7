"""Runs on vLLM's own Python: python engine_answers.py RANKS FOLDER... prints, for each checkpoint, how far vLLM's
predictions are from those of Transformers in float32. That reads FOLDER-unpacked, if there is one.
"""

import os
import sys
from pathlib import Path

from cpuserve_vllm.self_test import IN_THIS_PROCESS

os.environ.update(IN_THIS_PROCESS)

import torch
import transformers
import vllm

from cpuserve_vllm.layers.quality import SAMPLE, drift

LENGTH = 150
# The prompt takes several steps, and so meets the cache.
LIMITS = {"max_model_len": 256, "max_num_batched_tokens": 64, "max_num_seqs": 1, "kv_cache_memory_bytes": 1 << 27}


def divergence(folder, ranks):
    tokens = list(SAMPLE.read_bytes())
    if (folder / "tokenizer.json").exists():
        tokens = transformers.AutoTokenizer.from_pretrained(folder)(SAMPLE.read_text()).input_ids
    options = {"dtype": "bfloat16", "enforce_eager": True, "skip_tokenizer_init": True, "max_logprobs": -1}
    engine = vllm.LLM(str(folder), tensor_parallel_size=ranks, **options, **LIMITS)
    sampling = vllm.SamplingParams(max_tokens=1, prompt_logprobs=-1, detokenize=False)
    places = engine.generate({"prompt_token_ids": tokens[:LENGTH]}, sampling, use_tqdm=False)[0].prompt_logprobs[1:]
    found = torch.tensor([[place[token].logprob for token in range(len(place))] for place in places])
    reference = next(folder.parent.glob(f"{folder.name}-unpacked"), folder)
    exact = transformers.AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32)
    given = torch.tensor(tokens[:LENGTH])
    return drift(exact(given[None]).logits[0, :-1].detach(), found, given[1:]).mean_kl


if __name__ == "__main__":
    for one in sys.argv[2:]:
        print("\ndivergence", divergence(Path(one), int(sys.argv[1])), flush=True)

"""Runs on vLLM's own Python: python fixed_answer.py FOLDER TOKEN... makes the random model there say those tokens.

Each of them calls forth the next, so none may come twice, and the first must be the last of the prompt. This lets an
engine's chat format be tested on an architecture that has no small trained model.
"""

import sys
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

torch.manual_seed(0)
file = Path(sys.argv[1]) / "model.safetensors"
tensors = load_file(file)
embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
for token, following in pairwise(map(int, sys.argv[2:])):
    direction = torch.randn(embedding.shape[1]).sign()
    # It outweighs what the layers add to it.
    embedding[token], head[following] = 20 * direction, direction
save_file(tensors, file, {"format": "pt"})

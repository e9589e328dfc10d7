"""Runs on vLLM's own Python: python random_weights.py FOLDER writes weights for the config.json there."""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

torch.manual_seed(0)
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(sys.argv[1]), dtype=torch.bfloat16)
for name, weight in model.named_parameters():
    # They start as zeros, which would hide a kernel that leaves them out.
    if name.endswith(("bias", "sinks")):
        weight.data.normal_(0, 0.3)
model.save_pretrained(sys.argv[1], max_shard_size="1GB")

"""lora.py MODEL FOLDER, on the engine's Python: has PEFT save a random adapter for each layer that may have one."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
has_experts = hasattr(model.config, "num_experts_per_tok")
modules = ["q_proj", "k_proj", "v_proj", "o_proj"] if has_experts else "all-linear"
get_peft_model(model, LoraConfig(r=16, lora_alpha=16, target_modules=modules, init_lora_weights=False)).save_pretrained(
    sys.argv[2]
)

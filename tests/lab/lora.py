"""lora.py MODEL FOLDER, on the engine's Python: has PEFT save an adapter with random weights for every linear layer."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

torch.manual_seed(0)
settings = LoraConfig(r=16, lora_alpha=16, target_modules="all-linear", init_lora_weights=False)
get_peft_model(AutoModelForCausalLM.from_pretrained(sys.argv[1]), settings).save_pretrained(sys.argv[2])

"""Runs on vLLM's own Python: python reference.py MODEL reads what contenders answered, and prints how far each is
from the model in float32.

An API gives only its 20 likeliest tokens, so the divergence counts all the others as one. That is a lower bound.
"""

import json
import math
import sys

import torch
from transformers import AutoModelForCausalLM

TINY = 1e-9


def divergence(exact, reported):
    pairs = [(float(exact[int(token)]), math.exp(logprob)) for token, logprob in reported.items()]
    pairs.append((1 - sum(one for one, _ in pairs), 1 - sum(other for _, other in pairs)))
    return sum(one * math.log(max(one, TINY) / max(other, TINY)) for one, other in pairs)


def judge(model, answers):
    agreements, divergences = [], []
    for answer in answers:
        logits = model(torch.tensor([answer["prompt"] + answer["tokens"]])).logits[0, len(answer["prompt"]) - 1 : -1]
        agreements += (logits.argmax(1) == torch.tensor(answer["tokens"])).tolist()
        divergences += map(divergence, logits.double().softmax(1), answer["likely"])
    mean_kl = sum(divergences) / len(divergences) if divergences else None
    return {"tokens": len(agreements), "same_top_token": sum(agreements) / len(agreements), "mean_kl": mean_kl}


with torch.inference_mode():
    exact_model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    print(json.dumps({name: judge(exact_model, answers) for name, answers in json.load(sys.stdin).items()}))

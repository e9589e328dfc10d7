"""Reads a LoRA adapter: a small set of weights, saved by PEFT, that changes the answers of a base model."""

from __future__ import annotations

import re

from .._base.errors import OperatorError
from .._contracts.model import FORMAT_VERSION, AdapterInfo
from .._contracts.raw import RawJson
from .documents import Documents
from .sources import Source
from .weights.sizes import tensors_in

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
FACTOR = re.compile(r"(?:.*\.)?(\w+)\.lora_([AB])\.weight")
# The modules whose input, and those whose output, is as wide as the model.
READS_THE_STREAM = ("q_proj", "k_proj", "v_proj", "qkv_proj", "gate_proj", "up_proj", "gate_up_proj")
WRITES_THE_STREAM = ("o_proj", "down_proj")
# Settings of PEFT's that make an adapter more than a plain LoRA.
EXTENSIONS = (
    *("use_dora", "lora_bias", "modules_to_save", "alora_invocation_tokens", "layer_replication", "use_bdlora"),
    *("use_qalora", "target_parameters"),
)
HARMLESS_STARTS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
MERGE = "Merge it into its base model, and serve that."


def describe_adapter(source: Source) -> AdapterInfo:
    documents = Documents(source)
    for name in (CONFIG, WEIGHTS):
        if name not in documents.files:
            raise _invalid(source, f"has no {name}. Name an adapter as PEFT saves it, in the safetensors format.")
    if extension := _extension(documents.optional(CONFIG)):
        raise _invalid(source, f"is no plain LoRA adapter, because of its {extension}. {MERGE}")
    tensors = tensors_in(documents, WEIGHTS)
    factors = [(found[1], found[2], one.shape) for one in tensors if (found := FACTOR.fullmatch(one.name))]
    if not factors or len(factors) < len(tensors) or any(len(shape) != 2 for _module, _half, shape in factors):
        raise _invalid(source, f"changes more than linear layers, such as the embeddings. {MERGE}")
    widths = [shape[1] for module, half, shape in factors if half == "A" and module in READS_THE_STREAM]
    widths += [shape[0] for module, half, shape in factors if half == "B" and module in WRITES_THE_STREAM]
    layers = (int(number) for one in tensors for number in re.findall(r"\.(?:layers|h)\.(\d+)\.", one.name))
    return {
        "format_version": FORMAT_VERSION,
        "name": source.name,
        "source": source.kind,
        "revision": source.revision,
        "license": documents.license(),
        "files": [documents.files[name] for name in (CONFIG, WEIGHTS)],
        "rank": max(shape[half == "B"] for _module, half, shape in factors),
        "modules": sorted({module for module, _half, _shape in factors}),
        "widest": max(max(shape) for _module, _half, shape in factors),
        "hidden_size": max(widths, default=None),
        "layers": max(layers, default=-1) + 1,
    }


def _extension(config: RawJson) -> str | None:
    start = config.get("init_lora_weights")
    differs = {
        "peft_type": str(config.get("peft_type") or "LORA").upper() != "LORA",
        "bias": config.get("bias", "none") != "none",
        # PiSSA and its like also change the base model's weights.
        "init_lora_weights": isinstance(start, str) and start.lower() not in HARMLESS_STARTS,
        **{key: bool(config.get(key)) for key in EXTENSIONS},
    }
    return next((key for key in differs if differs[key]), None)


def _invalid(source: Source, text: str) -> OperatorError:
    return OperatorError(f"{source.name}, in vllm_adapters, {text}", code="model_invalid")

"""What one rank needs besides its KV cache. `make oracle` holds these figures against the real engine."""

from __future__ import annotations

import math

from ..._base.refusal import Refusal
from ..._base.units import DTYPE_BYTES, MIB, ceil_div, format_size
from ..._plan.allocation import Allocation, Footprint, Shape
from ..._plan.machine import Machine
from ..._plan.speed.work import shares_of
from ..._settings.model import Model
from .arguments.flags import Passed
from .choices import Choices
from .inputs.adapters import adapter_elements
from .inputs.media import front_end_bytes
from .settings import VllmSettings
from .speed.speculation import GUESSES
from .speed.weight_format import MOST_KL
from .speed.weights import Conversion, rank_weights

# Each process imports PyTorch.
API_SERVER = 550 * MIB
SCHEDULER = 400 * MIB
WORKER = 750 * MIB
COMPILER = 200 * MIB
# Rings and all-reduce buffers between the ranks of one replica.
PARALLEL_RANK = 200 * MIB
THREAD = 4 * MIB
TOKENIZER_PER_ENTRY = 3 * 1024
# Top-p sampling sorts the float32 logits, and keeps several copies while it does.
SAMPLER_PER_LOGIT = 32
# Numba compiles the n-gram search, and a draft is a second model to compile.
SPECULATOR = {"off": 0, "ngram": 150 * MIB, "draft": 200 * MIB}
# Our kernels take and give float32.
PRODUCT_BYTES = 2
# Padding of packed weights, and allocator slack.
WEIGHT_SLACK = 0.02


def rank_footprint(setup: Choices, shape: Shape, dtype: str, length: int, requests: int) -> Footprint:
    model, flags, parallel = setup.resolved.model, setup.resolved.other_args, shape.parallel
    element = DTYPE_BYTES[dtype]
    generates, weight_format = model.task == "generate", setup.weight_format(dtype)
    draft = setup.resolved.settings.draft
    own_layers = setup.own_layers(dtype)
    conversion = Conversion(weight_format, own_layers, weight_format in MOST_KL and "--load-format" not in flags)
    models = [rank_weights(one, setup.resolved.host, element, conversion, parallel) for one in (model, draft) if one]
    weights = sum(one.serving for one in models)
    sampled_tokens = requests + (0 if setup.speculation == "off" else 2 * GUESSES)
    per_token = 3 * model.feed_forward_size // parallel + 6 * model.hidden_size
    if any(name.endswith("experts") for name in own_layers):
        # Each expert that a token goes through gives a whole row.
        per_token += math.ceil(shares_of(model)[1] * model.experts) * model.hidden_size
    in_float32 = weight_format != "native" or set(own_layers) - {"attention"}
    activations = setup.batch_tokens(length, parallel) * per_token * (element + (PRODUCT_BYTES if in_float32 else 0))
    front_end = (
        API_SERVER
        + (0 if flags.is_on("--skip-tokenizer-init") else TOKENIZER_PER_ENTRY * model.vocab_size)
        + front_end_bytes(setup.resolved)
    )
    servers = max(1, int(flags.number("--api-server-count") or 1))
    shared = front_end * servers + (0 if setup.is_one_process(shape) else SCHEDULER)
    runtime = (
        ceil_div(shared, parallel)
        + sum(one.leftover for one in models)
        + WORKER
        + SPECULATOR[setup.speculation]
        + (0 if setup.eager else COMPILER)
        + (PARALLEL_RANK if parallel > 1 else 0)
        + THREAD * shape.threads
        + int(WEIGHT_SLACK * weights)
        + activations
        + adapter_elements(setup.resolved.settings.adapters, model, setup.batch_tokens(length, parallel)) * element
        + _image_elements(model, flags) * element
        + (sampled_tokens * model.vocab_size * SAMPLER_PER_LOGIT if generates else 0)
    )
    # No step runs while the weights load, so their conversion has that memory too.
    return Footprint(weights, runtime, max(0, *(one.loading - activations for one in models)))


def check_memory_share(resolved: VllmSettings, service: Allocation, machine: Machine) -> None:
    """With no cache size to go by, a worker wants this share of its node to be free before it loads its weights."""
    share = resolved.other_args.number("--gpu-memory-utilization")
    if share is None:
        return
    if service.kv_bytes:
        resolved.warn(
            "ignored_argument", "--gpu-memory-utilization does nothing here: vllm_kv_cache_space sizes the cache."
        )
        return
    for node in (placement.node for placement in service.layout.placements):
        free = min(node.free, machine.free) + service.sizing.footprint.weights
        if share * node.memory > free:
            sizes = f"{format_size(int(share * node.memory))} is free, and the plan leaves {format_size(free)}"
            text = f"--gpu-memory-utilization is {share:g}, so vLLM starts only if {sizes}."
            raise Refusal("invalid_setting", f"{text} Remove the flag: an encoder has no cache for it to size.")


def shared_memory(parallel: int, threads: int) -> int:
    """What vLLM checks /dev/shm for: a ring for the engine, one for each worker, and all-reduce buffers."""
    return (160 + 240 * parallel + (4 * threads if parallel > 1 else 0)) * MIB


def _image_elements(model: Model, flags: Passed) -> int:
    """A compiled engine puts the largest image through the tower as it warms up, and an eager one when it gets it."""
    load, limits = model.image_load, flags.setting("--limit-mm-per-prompt")
    no_images = limits.get("image") == 0 and limits.get("video") == 0
    if load is None or no_images or flags.is_on("--language-model-only"):
        return 0
    pixels = flags.setting("--mm-processor-kwargs").get("max_pixels")
    patches = pixels // load.pixels_per_patch if isinstance(pixels, int) and pixels > 0 else load.patches
    return patches * load.elements_per_patch

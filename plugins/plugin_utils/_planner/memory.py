"""What one rank needs besides its KV cache. `make oracle` holds these figures against the real engine."""

from __future__ import annotations

from dataclasses import dataclass

from .engine import Engine
from .flags import Passed
from .kv_layout import DTYPE_BYTES
from .model import Model
from .units import GIB, MIB, ceil_div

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
# Padding of packed weights, and allocator slack.
WEIGHT_SLACK = 0.02
# vLLM's default processor cache for images and audio, which fills only under such traffic.
MEDIA_CACHE = 4 * GIB


@dataclass(frozen=True)
class Footprint:
    weights: int
    runtime: int

    @property
    def total(self) -> int:
        return self.weights + self.runtime


def rank_footprint(
    engine: Engine, dtype: str, parallel: int, length: int, requests: int, threads: int, one_process: bool
) -> Footprint:
    model, flags = engine.wishes.model, engine.wishes.other_args
    element = DTYPE_BYTES[dtype]
    embedding = model.vocab_size * model.hidden_size * element
    generates = model.task == "generate"
    repacks = dtype == "float32" or bool(model.quantization) or not engine.host.lacks_16_bit_kernels
    # The output layer is repacked for the matrix kernels, so a tied embedding is held twice.
    repacked = embedding if repacks and model.tied_embeddings and generates else 0
    weights = ceil_div(model.float_parameters * element + model.quantized_bytes + repacked, parallel)
    # Repacking frees the largest matrix's first copy, and tcmalloc keeps what is freed.
    largest_matrix = max(embedding if generates else 0, 2 * model.feed_forward_size * model.hidden_size * element)
    per_token = 3 * model.feed_forward_size // parallel + 6 * model.hidden_size
    front_end = (
        API_SERVER
        + (0 if flags.is_on("--skip-tokenizer-init") else TOKENIZER_PER_ENTRY * model.vocab_size)
        + (_media_cache(flags) if model.multimodal else 0)
    )
    shared = (
        front_end * max(1, int(flags.number("--api-server-count") or 1))
        + (0 if one_process else SCHEDULER)
        + (largest_matrix if repacks else 0)
    )
    runtime = (
        ceil_div(shared, parallel)
        + WORKER
        + (0 if engine.eager else COMPILER)
        + (PARALLEL_RANK if parallel > 1 else 0)
        + THREAD * threads
        + int(WEIGHT_SLACK * weights)
        + engine.batch_tokens(length, parallel) * per_token * element
        + _image_elements(model, flags) * element
        + (requests * model.vocab_size * SAMPLER_PER_LOGIT if generates else 0)
    )
    return Footprint(weights, runtime)


def os_room(memory: int) -> int:
    return max(GIB, memory // 20)


def memory_limit(peak: int) -> int:
    """The unit's limit stops a runaway, so it leaves room for the estimate to be wrong."""
    return ceil_div(peak + max(GIB, peak * 15 // 100), MIB) * MIB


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


def _media_cache(flags: Passed) -> int:
    if flags.is_on("--language-model-only"):
        return 0
    size = flags.number("--mm-processor-cache-gb")
    return MEDIA_CACHE if size is None else max(0, int(size * GIB))

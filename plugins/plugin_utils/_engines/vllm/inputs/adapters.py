"""LoRA adapters: which ones vLLM can load beside a model, its flags for them, and their memory."""

from __future__ import annotations

from ...._base.refusal import Refusal
from ...._settings.model import Adapter, Model
from ..settings import VllmSettings

RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
# On a CPU, vLLM copies an adapter's matrices once for each token of a step. So steps are kept short.
BATCH_TOKENS = 256
# It holds that copy, and the one that the product makes of it.
COPIES_IN_A_STEP = 2
ATTENTION = ("q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj")
OWN_FLAGS = ("--enable-lora", "--lora-modules", "--max-loras", "--max-lora-rank", "--lora-target-modules")


def check_adapters(resolved: VllmSettings) -> None:
    adapters, model = resolved.settings.adapters, resolved.model
    if not adapters:
        return
    for flag in (flag for flag in OWN_FLAGS if flag in resolved.other_args):
        raise Refusal("conflict", f"vllm_adapters sets {flag} by itself. Remove it from vllm_extra_args.")
    if resolved.task != "generate" or model.transcribes:
        text = f"Adapters are served only for models that generate text, unlike {model.name}."
        raise Refusal("unsupported_feature", f"{text} Merge the adapter into the model.", [{"adapters": {}}])
    if resolved.settings.speculation not in (None, "off"):
        text = "vllm_adapters and vllm_speculation cannot be used together."
        raise Refusal("conflict", text, [{"speculation": "off"}])
    if resolved.requested.enforce_eager is False and resolved.is_exact("enforce_eager"):
        text = f"vLLM does not compile a model that has adapters. Remove {resolved.origin('enforce_eager')}."
        raise Refusal("conflict", text, [{"enforce_eager": None}])
    for name, adapter in adapters.items():
        if problem := _misfit(adapter, model):
            raise Refusal("unsupported_model", f"The adapter {name}, from {adapter.name}, {problem}")


def _misfit(adapter: Adapter, model: Model) -> str | None:
    if adapter.rank > RANKS[-1]:
        return f"has rank {adapter.rank}, and vLLM's limit is {RANKS[-1]}. Merge it into the model."
    if model.experts and (others := sorted(set(adapter.modules) - set(ATTENTION))):
        return f"changes {others[0]}, but only attention may be adapted beside experts. Merge it into the model."
    if adapter.hidden_size not in (None, model.hidden_size) or adapter.layers > model.layers:
        return (
            f"was made for another model, which is {adapter.hidden_size} wide and has at least {adapter.layers} layers."
            f" {model.name} is {model.hidden_size} wide, and has {model.layers}. Name the adapter's own base model."
        )
    return None


def adapter_words(adapters: dict[str, Adapter]) -> list[str]:
    """Their folders are known only on a host, so the unit adds those."""
    if not adapters:
        return []
    modules = sorted({module for adapter in adapters.values() for module in adapter.modules})
    limits = [f"--max-loras={len(adapters)}", f"--max-lora-rank={_slot_rank(adapters)}"]
    return ["--enable-lora", *limits, "--lora-target-modules", *modules]


def adapter_elements(adapters: dict[str, Adapter], model: Model, batch_tokens: int) -> int:
    """Each is held as it was read, and in a slot that is large enough for any of them."""
    if not adapters:
        return 0
    rank, widest = _slot_rank(adapters), max(adapter.widest for adapter in adapters.values())
    slot = rank * (model.layers * (11 * model.hidden_size + 3 * model.feed_forward_size) + widest)
    return 2 * len(adapters) * slot + COPIES_IN_A_STEP * batch_tokens * rank * widest


def _slot_rank(adapters: dict[str, Adapter]) -> int:
    return next(rank for rank in RANKS if all(adapter.rank <= rank for adapter in adapters.values()))

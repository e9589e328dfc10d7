"""vLLM set up for one service: its answers to the planner's questions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....module_utils._contracts.interface import Api
from ..._base.units import ceil_div
from ..._plan.allocation import Allocation, Footprint, Shape
from ..._plan.engine import Advice, Launch, Parsers, Replica, Splits
from ..._plan.machine import Machine
from ..parsers import choose_parsers
from . import advice, choices, command, memory
from .arguments.tasks import served_task
from .inputs import adapters, media
from .kv_layout import CacheOptions, KvLayout, kv_layout
from .process import disk_cache
from .settings import VllmSettings
from .speed.speculation import choose_speculation, parallel_sizes_with
from .speed.weight_format import choose_weight_format
from .support import limits
from .support.architectures import check_architecture
from .support.passed_flags import check_passed_flags
from .support.quantization import check_quantization, split_unit


@dataclass(frozen=True)
class VllmSetup(choices.Choices):
    def splits(self) -> Splits:
        model, draft = self.resolved.model, self.resolved.settings.draft
        unit = split_unit(model)
        groups = f" and its quantisation groups of {unit}" if unit > 1 else ""
        drafts = f" and its draft's {draft.attention_heads}" if draft else ""
        return Splits(parallel_sizes_with(model, draft), f"its {model.attention_heads} heads{drafts}{groups}")

    def cache_layout(self, dtype: str, parallel: int) -> KvLayout:
        options = CacheOptions(
            block_size=self.block_size,
            dtype=dtype,
            fp8=self.kv_cache_dtype != "auto",
            parallel=parallel,
            prefix_caching=self.prefix_caching,
            float32_state=self.resolved.host.has_avx512 and self.resolved.host.has_bf16,
        )
        return kv_layout(self.resolved.model, options, self.resolved.settings.draft)

    def footprint(self, shape: Shape, dtype: str, length: int, requests: int) -> Footprint:
        own = memory.rank_footprint(self, shape, dtype, length, requests)
        if not self.has_disk_cache:
            return own
        tier = disk_cache.memory_bytes(self.resolved, self.cache_layout(dtype, shape.parallel), length, shape.parallel)
        return replace(own, runtime=own.runtime + ceil_div(tier, shape.parallel))

    def review(self, service: Allocation, machine: Machine) -> None:
        memory.check_memory_share(self.resolved, service, machine)
        if self.weight_format(service.sizing.dtype) != self.format_in_16_bits:
            self.resolved.explain("weight_format", "rule", "vLLM's own kernels are used, because the dtype is float32.")
        if names := self.own_layers(service.sizing.dtype):
            text = f"vLLM has no kernel on this CPU, or a slower one, for {', '.join(names).replace('_', ' ')}."
            self.resolved.explain("kernels", "rule", f"{text} Ours change answers by no more than rounding.")
        if self.is_one_process(service.sizing.shape):
            text = "No core is left to the front end, so the scheduler runs inside the worker."
            self.resolved.explain("processes", "rule", text)

    def advice(self, service: Allocation) -> Advice:
        return advice.service_advice(self, service)

    def launch(self, service: Allocation, replica: Replica) -> Launch:
        return command.launch(self, service, replica)


def set_up(resolved: VllmSettings) -> VllmSetup:
    model, host = resolved.model, resolved.host
    check_architecture(resolved)
    limits.check_model(model)
    check_quantization(resolved, host)
    resolved.task = served_task(model, resolved.other_args, resolved.release.table.models, resolved.traffic.embedding)
    media.check_workload(resolved)
    adapters.check_adapters(resolved)
    parsers = _parsers(resolved)
    check_passed_flags(resolved, parsers)
    kv_cache_dtype = choices.choose_kv_cache_dtype(resolved, host)
    weight_format = choose_weight_format(resolved)
    dtype, try_float32 = choices.choose_dtype(resolved, host, kv_cache_dtype, weight_format)
    block_size = choices.choose_block_size(resolved, host)
    prefix_caching = choices.choose_feature(resolved, "prefix_caching", resolved.requested.prefix_caching)
    return VllmSetup(
        resolved=resolved,
        dtype=dtype,
        try_float32=try_float32,
        format_in_16_bits=weight_format,
        takes_media=media.takes_media(resolved),
        packages=media.AUDIO_PACKAGES * model.transcribes,
        speculation=choose_speculation(resolved),
        kv_cache_dtype=kv_cache_dtype,
        block_size=block_size,
        prefix_caching=prefix_caching,
        caches_on_disk=disk_cache.is_wanted(resolved, prefix_caching),
        chunked_prefill=choices.choose_feature(resolved, "chunked_prefill", resolved.requested.chunked_prefill),
        eager=choices.choose_eager(resolved),
        may_be_one_process=choices.may_be_one_process(resolved, host),
        max_model_len=choices.choose_length(resolved, block_size),
        api=_api(resolved),
        parsers=parsers,
        cache_is_exact=model.cache_exact
        and not advice.unmodelled_flags(resolved)
        and not advice.hides_metrics(resolved),
    )


def _parsers(resolved: VllmSettings) -> Parsers:
    if _api(resolved) not in ("chat", "completion"):
        return Parsers(None, None)
    # The model's own template says nothing of how it answers to another.
    has_own_template = not {"--chat-template", "--tokenizer", "--skip-tokenizer-init"} & resolved.other_args.keys()
    tools, reasoning = (
        {name: name for name in resolved.release.table.registered[flag] if has_own_template}
        for flag in ("--tool-call-parser", "--reasoning-parser")
    )
    return choose_parsers(resolved, "vLLM", tools, reasoning)


def _api(resolved: VllmSettings) -> Api:
    if resolved.model.transcribes:
        return "transcription"
    if resolved.task != "generate":
        return "classify" if resolved.task == "classify" else "embedding"
    return "chat" if resolved.model.chat_template or "--chat-template" in resolved.other_args else "completion"

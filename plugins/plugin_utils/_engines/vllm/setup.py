"""vLLM set up for one service: its answers to the planner's questions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....module_utils._contracts.interface import Api
from ....module_utils._contracts.plan import WeightFormat
from ..._base.units import ceil_div
from ..._plan.engine import Advice, Footprint, Launch, Replica, Setup, Shape, Splits
from ..._plan.machine import Machine
from ..._plan.placement import Placed
from . import advice, choices, command, memory
from .arguments.passed_flags import check_passed_flags
from .inputs import adapters, media
from .kv_layout import CacheOptions, KvLayout, kv_layout
from .process import disk_cache
from .speed.speculation import choose_speculation, parallel_sizes_with
from .speed.weight_format import choose_weight_format, format_in, gains_from_kernels
from .support import limits
from .support.architectures import check_architecture
from .support.quantization import check_quantization, split_unit
from .support.tasks import served_task
from .wishes import VllmWishes

BATCH_TOKENS_PER_RANK = 2048


@dataclass(frozen=True)
class VllmSetup(Setup):
    wishes: VllmWishes
    chunked_prefill: bool
    may_be_one_process: bool
    format_in_16_bits: WeightFormat
    caches_on_disk: bool

    @property
    def has_disk_cache(self) -> bool:
        return self.caches_on_disk

    def weight_format(self, dtype: str) -> WeightFormat:
        return format_in(dtype, self.format_in_16_bits, self.wishes)

    def splits(self) -> Splits:
        model, draft = self.wishes.model, self.wishes.settings.draft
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
            float32_state=self.wishes.host.has_avx512 and self.wishes.host.has_bf16,
        )
        return kv_layout(self.wishes.model, options, self.wishes.settings.draft)

    def batch_tokens(self, length: int, parallel: int) -> int:
        """Without chunked prefill, a whole prompt must fit one step."""
        if self.wishes.model.transcribes:
            return max(self.wishes.wanted.batch_tokens or 0, media.RECORDING_STEP_TOKENS)
        usual = adapters.BATCH_TOKENS if self.wishes.settings.adapters else BATCH_TOKENS_PER_RANK * parallel
        tokens = self.wishes.wanted.batch_tokens or usual
        return tokens if self.chunked_prefill else max(tokens, length)

    def is_one_process(self, shape: Shape) -> bool:
        """As a process of its own, the scheduler spins while it waits, on a core that the model needs."""
        return self.may_be_one_process and shape.parallel == 1 and not shape.spares_a_core

    def footprint(self, shape: Shape, dtype: str, length: int, requests: int) -> Footprint:
        own = memory.rank_footprint(self, shape, dtype, length, requests)
        if not self.has_disk_cache:
            return own
        tier = disk_cache.memory_bytes(self.wishes, self.cache_layout(dtype, shape.parallel), length, shape.parallel)
        return replace(own, runtime=own.runtime + ceil_div(tier, shape.parallel))

    def review(self, service: Placed, machine: Machine) -> None:
        memory.check_memory_share(self.wishes, service, machine)
        if self.weight_format(service.sizing.dtype) != self.format_in_16_bits:
            self.wishes.explain("weight_format", "rule", "vLLM's own kernels are used, because the dtype is float32.")
        if self.is_one_process(service.sizing.shape):
            text = "No core is left to the front end, so the scheduler runs inside the worker."
            self.wishes.explain("processes", "rule", text)

    def advice(self, service: Placed) -> Advice:
        return advice.service_advice(self.wishes, service)

    def launch(self, service: Placed, replica: Replica) -> Launch:
        return command.launch(self, service, replica)


def set_up(wishes: VllmWishes) -> VllmSetup:
    model, host = wishes.model, wishes.host
    check_architecture(wishes)
    limits.check_model(model)
    check_quantization(wishes, host)
    wishes.task = served_task(model, wishes.other_args, wishes.release.table.models, wishes.traffic.embedding)
    media.check_workload(wishes)
    adapters.check_adapters(wishes)
    check_passed_flags(wishes)
    kv_cache_dtype = choices.choose_kv_cache_dtype(wishes, host)
    weight_format = choose_weight_format(wishes)
    dtype, try_float32 = choices.choose_dtype(wishes, host, kv_cache_dtype, weight_format)
    block_size = choices.choose_block_size(wishes, host)
    prefix_caching = choices.choose_feature(wishes, "prefix_caching", wishes.wanted.prefix_caching)
    return VllmSetup(
        wishes=wishes,
        dtype=dtype,
        try_float32=try_float32,
        format_in_16_bits=weight_format,
        held_back=wishes.held_back and gains_from_kernels(wishes),
        takes_media=media.takes_media(wishes),
        packages=media.AUDIO_PACKAGES * model.transcribes,
        speculation=choose_speculation(wishes),
        kv_cache_dtype=kv_cache_dtype,
        block_size=block_size,
        prefix_caching=prefix_caching,
        caches_on_disk=disk_cache.is_wanted(wishes, prefix_caching),
        chunked_prefill=choices.choose_feature(wishes, "chunked_prefill", wishes.wanted.chunked_prefill),
        eager=choices.choose_eager(wishes),
        may_be_one_process=choices.may_be_one_process(wishes, host),
        max_model_len=choices.choose_length(wishes, block_size),
        api=_api(wishes),
        cache_is_exact=model.cache_exact and not advice.unmodelled_flags(wishes) and not advice.hides_metrics(wishes),
    )


def _api(wishes: VllmWishes) -> Api:
    if wishes.model.transcribes:
        return "transcription"
    if wishes.task != "generate":
        return "classify" if wishes.task == "classify" else "embedding"
    return "chat" if wishes.model.chat_template or "--chat-template" in wishes.other_args else "completion"

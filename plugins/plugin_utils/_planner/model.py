"""A model as the planner takes it: the value that model_info returns."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from .validation import Line

FORMAT_VERSION = 1


class Cache(BaseModel):
    kind: Literal["full", "sliding", "latent"]
    layers: int = Field(gt=0)
    kv_heads: int = Field(gt=0)
    head_size: int = Field(gt=0)
    window: int | None = None


class RecurrentState(BaseModel):
    layers: int = Field(gt=0)
    conv_elements: int
    ssm_elements: int
    checkpoint_blocks: int
    groups: int = Field(gt=0)
    conv_elements_per_group: int
    ssm_float32: bool


class Quantization(BaseModel):
    method: str
    bits: int
    float: bool
    activations: bool
    fp8_kv: bool


class Model(BaseModel):
    format_version: int = Field(le=FORMAT_VERSION)
    name: Line
    source: Literal["hub", "folder"]
    revision: str | None
    model_type: str
    task: Literal["generate", "embed", "classify"]
    encoder: bool
    max_context: int = Field(gt=0)
    caches: list[Cache]
    recurrent_state: RecurrentState | None
    cache_exact: bool
    layers: int
    hidden_size: int
    attention_heads: int
    feed_forward_size: int
    vocab_size: int
    tied_embeddings: bool
    experts: int
    gated: bool
    multimodal: bool
    sparse_attention: bool
    encoder_decoder: bool
    parameters: int
    float_parameters: int
    quantized_bytes: int
    weights_estimated: bool
    quantization: Quantization | None
    chat_template: bool

    @property
    def latent(self) -> bool:
        return any(cache.kind == "latent" for cache in self.caches)

    @property
    def has_cache(self) -> bool:
        return bool(self.caches or self.recurrent_state)

"""A model as the planner takes it: the value that model_info returns."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, Field

from ...module_utils._contracts import model as contract
from ...module_utils._contracts.model import FORMAT_VERSION, CacheKind, SourceKind, Task
from ...module_utils._contracts.raw import RawJson
from .._base.validation import Line, matching


class Cache(BaseModel):
    kind: CacheKind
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


class Scheme(BaseModel):
    bits: int
    float: bool
    activations: bool
    group_size: int | None = Field(None, gt=0)
    symmetric: bool = True
    reordered: bool = False

    def as_described(self) -> contract.Scheme:
        return contract.Scheme(
            bits=self.bits,
            float=self.float,
            activations=self.activations,
            group_size=self.group_size,
            symmetric=self.symmetric,
            reordered=self.reordered,
        )


class Quantization(BaseModel):
    method: str
    bits: int
    float: bool
    activations: bool
    fp8_kv: bool
    schemes: list[Scheme] = []
    packing: str | None = None
    plain_experts: bool = False
    needs_flag: bool = False

    @property
    def all_schemes(self) -> list[Scheme]:
        """The first release stored one scheme, and no details. Of the FP8 ones, block has the most kernels."""
        block = 128 if self.float and self.bits == 8 else None
        first = Scheme(bits=self.bits, float=self.float, activations=self.activations or self.float, group_size=block)
        return self.schemes or [first]

    def as_described(self) -> contract.Quantization:
        return contract.Quantization(
            method=self.method,
            bits=self.bits,
            float=self.float,
            activations=self.activations,
            fp8_kv=self.fp8_kv,
            schemes=[scheme.as_described() for scheme in self.all_schemes],
            packing=self.packing,
            plain_experts=self.plain_experts,
            needs_flag=self.needs_flag,
        )


class ImageLoad(BaseModel):
    patches: int
    pixels_per_patch: int = Field(gt=0)
    elements_per_patch: int


class File(BaseModel):
    path: str
    size: int = 0


class TemplateMarks(BaseModel):
    anywhere: list[str] = []
    before_answer: list[str] = []


class Adapter(BaseModel):
    format_version: int = Field(le=FORMAT_VERSION)
    name: Line
    source: SourceKind
    revision: str | None
    rank: int = Field(gt=0)
    modules: list[Annotated[str, matching(r"\w+", "name a layer")]] = Field(min_length=1)
    widest: int
    hidden_size: int | None
    layers: int


class Model(BaseModel):
    format_version: int = Field(le=FORMAT_VERSION)
    name: Line
    source: SourceKind
    revision: str | None
    model_type: str
    task: Task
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
    architecture: str = ""
    has_weights: bool = True
    files: list[File] = []
    # Hosts and bundles hold metadata from the first release, which lacks the rest.
    config: RawJson = {}
    config_code: str | None = None
    tokenizer_code: bool = False
    foreign_format: str | None = None
    pools_sentences: bool = False
    sentence_limit: int | None = None
    tokenizer_limit: int | None = None
    image_load: ImageLoad | None = None
    split_widths: list[int] = []
    template_marks: TemplateMarks = TemplateMarks()

    @property
    def transcribes(self) -> bool:
        return self.model_type == "whisper"

    @property
    def latent(self) -> bool:
        return any(cache.kind == "latent" for cache in self.caches)

    @property
    def linear_attention(self) -> bool:
        """Gated DeltaNet, which unlike Mamba keeps no checkpoint."""
        return self.recurrent_state is not None and not self.recurrent_state.checkpoint_blocks

    @property
    def has_cache(self) -> bool:
        return bool(self.caches or self.recurrent_state)

    @property
    def has_plain_cache(self) -> bool:
        """Whether every layer keeps the keys and values of every token."""
        return self.cache_exact and not self.recurrent_state and {cache.kind for cache in self.caches} == {"full"}

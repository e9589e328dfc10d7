"""A model's metadata, as model_info returns it. It is stored in each host's record, and in bundles."""

from __future__ import annotations

from typing import Literal, TypedDict

from .raw import RawJson

FORMAT_VERSION = 1
SourceKind = Literal["hub", "folder"]
Task = Literal["generate", "embed", "classify"]
CacheKind = Literal["full", "sliding", "latent"]


class _Listed(TypedDict):
    path: str
    size: int


class File(_Listed, total=False):
    """With a checksum where its source knows one."""

    sha256: str | None
    git_sha1: str | None


class ImageLoad(TypedDict):
    """What passes through the vision tower at once."""

    patches: int
    pixels_per_patch: int
    elements_per_patch: int


class ModelName(TypedDict):
    name: str
    source: SourceKind
    revision: str | None


class _Licensed(TypedDict, total=False):
    # As its publisher names it. None if none was found, and missing where an earlier release has read the model.
    license: str | None


class Stored(ModelName, _Licensed):
    """Whatever is downloaded and bundled as a model is."""

    format_version: int
    files: list[File]


class AdapterInfo(Stored):
    """A LoRA adapter."""

    rank: int
    # The last part of the name of each kind of layer that it changes, and the longest side of any of those.
    modules: list[str]
    widest: int
    # What it shows of its base model. It may leave the last layers alone.
    hidden_size: int | None
    layers: int


class Cache(TypedDict):
    """The layers of one kind that keep keys and values (KV) for the tokens that they have seen."""

    kind: CacheKind
    layers: int
    kv_heads: int
    head_size: int
    # How many of the latest tokens a sliding layer keeps.
    window: int | None


class RecurrentState(TypedDict):
    """What a request holds in each Mamba or linear-attention layer, however long it is. Sizes are in elements."""

    layers: int
    width: int
    conv_elements: int
    ssm_elements: int
    checkpoint_blocks: int
    groups: int
    conv_elements_per_group: int
    ssm_float32: bool


class Scheme(TypedDict):
    """One way in which some of the layers are stored."""

    bits: int
    float: bool
    activations: bool
    # Inputs that share a scale; None where a whole row or tensor does.
    group_size: int | None
    symmetric: bool
    # Whether the inputs are shuffled among the groups.
    reordered: bool


class Quantization(TypedDict):
    method: str
    # These three are the first scheme's.
    bits: int
    float: bool
    activations: bool
    fp8_kv: bool
    schemes: list[Scheme]
    # The kernel or algorithm that the tensors are laid out for, where the method has several.
    packing: str | None
    plain_experts: bool
    # Whether config.json is silent, so that the engine must be told the method.
    needs_flag: bool


class Shape(TypedDict):
    """What follows from config.json alone."""

    model_type: str
    architecture: str
    encoder: bool
    # At 16 bits.
    kv_bytes_per_token: int
    caches: list[Cache]
    recurrent_state: RecurrentState | None
    # False where the caches are only an upper bound.
    cache_exact: bool
    layers: int
    hidden_size: int
    attention_heads: int
    feed_forward_size: int
    # The widths that tensor parallelism divides among ranks.
    split_widths: list[int]
    vocab_size: int
    tied_embeddings: bool
    experts: int
    gated: bool
    multimodal: bool
    sparse_attention: bool
    encoder_decoder: bool


class Weights(TypedDict):
    parameters: int
    weight_bytes: int
    # True where the sizes come from config.json, because no safetensors header could be read.
    weights_estimated: bool
    # These grow and shrink with the dtype that the model is served in; quantized_bytes do not.
    float_parameters: int
    quantized_bytes: int
    quantization: Quantization | None


class TemplateMarks(TypedDict):
    """The tags and telling words in a chat template: all of them, and those in the part that opens an answer."""

    anywhere: list[str]
    before_answer: list[str]


class _LaterModel(TypedDict, total=False):
    template_marks: TemplateMarks


class ModelInfo(Stored, Shape, Weights, _LaterModel):
    """Release 0.1.0 stored fewer keys. The planner's Model supplies the rest; other code reads only the old ones."""

    task: Task
    pools_sentences: bool
    max_context: int
    sentence_limit: int | None
    tokenizer_limit: int | None
    image_load: ImageLoad | None
    has_weights: bool
    foreign_format: str | None
    # The model's own Python class that reads its config, if it has one.
    config_code: str | None
    tokenizer_code: bool
    chat_template: bool
    config: RawJson

"""Everything that the planner needs to know of a model, without its weights."""

from __future__ import annotations

import re

from .._base.errors import OperatorError
from .._contracts.model import FORMAT_VERSION, ModelInfo, Task
from .._contracts.raw import RawJson
from . import formats, mistral
from .config import Config, is_encoder_decoder
from .documents import Documents
from .gguf.describe import describe_gguf
from .selection import needed_files, weight_files
from .shape import describe_config, essentials, max_context
from .sources import Source
from .template import marks_in, read_template
from .towers import image_load
from .weights.sizes import read_weights

ENCODER_DECODER = "it is an encoder-decoder model, and of those only Whisper is served. Choose another model."


def describe(source: Source) -> ModelInfo:
    documents = Documents(source)
    weights = [] if source.part else weight_files(documents)
    foreign = formats.foreign_format(documents, weights)
    if source.part or (foreign == formats.GGUF and "adapter_config.json" not in documents.files):
        return describe_gguf(documents)
    formats.refuse_adapter(documents, weights)
    own_format = mistral.is_mistral_format(documents)
    name = mistral.CONFIG if own_format else "config.json"
    if name not in documents.files:
        raise formats.missing_config(documents)
    document = mistral.as_config(documents.optional(name)) if own_format else documents.optional(name)
    try:
        config = Config(document, f"{source.name}/{name}")
        shape = describe_config(config)
    except OperatorError as error:
        raise _truer_cause(source, document, foreign) or error from None
    pools = _pools_sentences(documents)
    task = _task(config, pools)
    tokenizer = documents.optional("tokenizer_config.json")
    sentence_limit = _limit(documents.optional("sentence_bert_config.json"), "max_seq_length")
    sentence_limit = None if task == "generate" else sentence_limit
    tokenizer_limit = _limit(tokenizer, "model_max_length") if config.is_encoder else None
    template = read_template(documents, tokenizer)
    built_in_template = own_format and any(map(mistral.TOKENIZER.fullmatch, documents.files))
    return {
        "format_version": FORMAT_VERSION,
        "name": source.name,
        "source": source.kind,
        "revision": source.revision,
        "license": documents.license(),
        **shape,
        "task": task,
        "pools_sentences": pools,
        "max_context": max_context(config, sentence_limit, tokenizer_limit),
        "sentence_limit": sentence_limit,
        "tokenizer_limit": tokenizer_limit,
        **read_weights(documents, weights, config),
        "image_load": image_load(config, documents.optional("preprocessor_config.json") if shape["multimodal"] else {}),
        "has_weights": bool(weights),
        "foreign_format": foreign,
        "config_code": _config_code(document),
        "tokenizer_code": bool(tokenizer.get("auto_map")),
        "chat_template": bool(template or built_in_template),
        "template_marks": marks_in(template),
        "files": needed_files(documents, weights),
        "config": essentials(document),
    }


def _truer_cause(source: Source, document: RawJson, foreign: str | None) -> OperatorError | None:
    """A key that we miss is no fault in a model that is simply of another kind."""
    if is_encoder_decoder(document):
        return OperatorError(f"{source.name} cannot run here: {ENCODER_DECODER}", code="unsupported_model")
    if foreign:
        text = f"{source.name} cannot run here: its weights are in {foreign} format. {formats.FIX}"
        return OperatorError(text, code="unsupported_model")
    return None


def _config_code(document: RawJson) -> str | None:
    """The class that reads this config, as "module.Class" or "org/repository--module.Class"."""
    classes = document.get("auto_map")
    name = classes.get("AutoConfig") if isinstance(classes, dict) else None
    return name if isinstance(name, str) and re.fullmatch(r"[\w./-]{1,200}", name) else None


def _pools_sentences(documents: Documents) -> bool:
    """Sentence-transformers also packages rerankers, which have no pooling step."""
    steps = documents.optional_list("modules.json")
    return any(isinstance(step, dict) and str(step.get("type")).endswith(".Pooling") for step in steps)


def _task(config: Config, pools_sentences: bool) -> Task:
    """By the name alone. The planner knows better for the architectures that vLLM lists."""
    name = config.architecture
    if name.endswith(("Classification", "RewardModel")):
        return "classify"
    bare = name.endswith("Model") and not name.endswith(("LMHeadModel", "GLMModel", "ChatModel"))
    return "embed" if config.is_encoder or bare or pools_sentences else "generate"


def _limit(document: RawJson, key: str) -> int | None:
    # Transformers writes 1e30 for no limit.
    value = document.get(key)
    return value if isinstance(value, int) and 0 < value < 1 << 31 else None

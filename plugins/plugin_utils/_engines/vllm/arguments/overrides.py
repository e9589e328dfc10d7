"""The model as vLLM sees it, once the extra arguments have changed its config."""

from __future__ import annotations

from .....module_utils._base.errors import OperatorError
from .....module_utils._contracts.raw import RawJson
from .....module_utils._model.config import Config
from .....module_utils._model.shape import describe_config, max_context
from .....module_utils._model.weights.quantization import quantization_of, stated_section
from .....module_utils._model.weights.sizes import estimated_weights
from ...._base.refusal import Refusal
from ...._base.validation import validated
from ...._settings.model import Model
from .flags import Passed

# Two names for one setting.
ROPE_KEYS = ("rope_parameters", "rope_scaling")


def overridden(model: Model, flags: Passed) -> Model:
    overrides = flags.setting("--hf-overrides")
    if overrides:
        try:
            changes = _changes(model, overrides)
        except OperatorError as error:
            raise Refusal("invalid_setting", error.text) from None
        model = validated(Model, dict(model) | changes, "--hf-overrides: ")
    windows = [cache.window for cache in model.caches if cache.window]
    if flags.is_on("--disable-sliding-window") and windows and not model.sentence_limit:
        model = model.model_copy(update={"max_context": min(model.max_context, *windows)})
    return model


def _changes(model: Model, overrides: RawJson) -> dict[str, object]:
    if not model.config:
        return _changes_without_config(overrides)
    config = Config(_merged(model.config, overrides), f"{model.name} with --hf-overrides")
    changes: dict[str, object] = {**describe_config(config)}
    changes["max_context"] = max_context(config, model.sentence_limit, model.tokenizer_limit)
    quantization = model.quantization.as_described() if model.quantization else None
    if section := stated_section(config):
        quantization = changes["quantization"] = quantization_of(section, config.origin)
    if model.weights_estimated:
        changes |= estimated_weights(config, quantization)
    return changes


def _changes_without_config(overrides: RawJson) -> dict[str, object]:
    """Metadata that an earlier release stored has no config to work from."""
    names, length = overrides.get("architectures"), overrides.get("max_position_embeddings")
    changes = {"architecture": names[0] if isinstance(names, list) and names else None, "max_context": length}
    return {key: value for key, value in changes.items() if value}


def _merged(config: RawJson, overrides: RawJson) -> RawJson:
    """A nested config, such as text_config, is updated key by key. Any other object is replaced."""
    replaced = ROPE_KEYS if overrides.keys() & ROPE_KEYS else ()
    merged = {key: value for key, value in config.items() if key not in replaced}
    for key, value in overrides.items():
        nested = key.endswith("_config") and isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if nested else value
    return merged

"""config.json with nesting, aliases and class defaults resolved, and its numbers checked."""

from __future__ import annotations

from typing import Any

from .._base.errors import OperatorError
from .._contracts.raw import RawJson
from . import families

NESTED_KEYS = ("text_config", "llm_config", "language_config")
LENGTH_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions"),
    *("max_sequence_length", "max_seq_length", "seq_len"),
)
# These schemes state the stretched length already, so their factor must not be applied again.
PRESCALED_ROPE = ("su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling")
ENGINE_DEFAULT_LENGTH = 2048
MOST_LAYERS = 4096


class Config:
    def __init__(self, document: RawJson, origin: str) -> None:
        # Qwen's Omni models nest a whole multimodal config, beside one for speech that vLLM does not run.
        thinker = document.get("thinker_config")
        if isinstance(thinker, dict):
            document = {**document, **thinker, "architectures": document.get("architectures")}
        self.document = document
        self.origin = origin
        nested = next((document[key] for key in NESTED_KEYS if isinstance(document.get(key), dict)), None)
        values = dict(document if nested is None else nested)
        self.model_type = str(values.get("model_type") or document.get("model_type") or "")
        for part in ("attn_config", "ffn_config"):
            values = {**values[part], **values} if isinstance(values.get(part), dict) else values
        for key, aliases in families.ALIASES.items():
            spelling = next((name for name in (key, *aliases) if values.get(name) is not None), None)
            if spelling:
                values[key] = values[spelling]
        if self.model_type == "whisper":  # its num_hidden_layers counts those of the encoder, which keep no cache
            values["num_hidden_layers"] = values.get("decoder_layers", values.get("num_hidden_layers"))
        inherited = {key: document[key] for key in ("tie_word_embeddings", "vocab_size") if key in document}
        self._values = {
            **(families.NESTED_DEFAULTS.get(self.model_type, {}) if nested is not None else {}),
            **families.DEFAULTS.get(self.model_type, {}),
            **inherited,
            **values,
        }
        self.layers = self.required("num_hidden_layers")
        self.hidden_size = self.required("hidden_size")
        if self.layers > MOST_LAYERS:
            raise self.invalid("num_hidden_layers", f"at most {MOST_LAYERS}")

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def count(self, *keys: str) -> int:
        """The first of the keys that is set, or 0. Of a value for each layer, the largest."""
        for key in keys:
            value = self.get(key)
            numbers = value if isinstance(value, list) else [value] if value is not None else []
            if not all(is_count(number) for number in numbers):
                raise self.invalid(key, "a whole number, not in quotes")
            if any(numbers):
                return int(max(numbers))
        return 0

    def required(self, *keys: str) -> int:
        value = self.count(*keys)
        if not value:
            raise self.invalid(keys[0], "a whole number above 0")
        return value

    def flag(self, key: str) -> bool:
        if self.get(key) not in (None, True, False):
            raise self.invalid(key, "true or false, not in quotes")
        return bool(self.get(key))

    def section(self, key: str) -> RawJson:
        value = self.get(key) or self.document.get(key) or {}
        if not isinstance(value, dict):
            raise self.invalid(key, "a JSON object")
        return value

    def invalid(self, key: str, wanted: str) -> OperatorError:
        found = "is missing" if self.get(key) is None else f"is {self.get(key)!r:.60}"
        return OperatorError(f"In {self.origin}, {key} {found}. It must be {wanted}.", code="model_invalid")

    @property
    def architecture(self) -> str:
        names = self.document.get("architectures")
        return str(names[0]) if isinstance(names, list) and names else ""

    @property
    def is_encoder(self) -> bool:
        bidirectional = self.get("is_causal") is False or self.get("use_bidirectional_attention") is True
        # PaliGemma reads its prompt in both directions, and still generates.
        generates = self.architecture.endswith("ForConditionalGeneration")
        return self.model_type in families.ENCODERS or (bidirectional and not generates)

    @property
    def is_encoder_decoder(self) -> bool:
        return self.flag("is_encoder_decoder") or is_encoder_decoder(self.document)

    @property
    def heads(self) -> int:
        return self.count("num_attention_heads") or 1

    @property
    def kv_heads(self) -> int:
        if self.flag("multi_query") and not self.flag("new_decoder_architecture"):
            return 1
        return self.count("num_key_value_heads") or self.heads

    @property
    def head_size(self) -> int:
        return self.count("head_dim") or max(1, self.hidden_size // self.required("num_attention_heads"))

    @property
    def max_context(self) -> int:
        stated = [length for key in LENGTH_KEYS if (length := self.count(key))]
        length = self.count("model_max_length") or min(stated, default=ENGINE_DEFAULT_LENGTH)
        if self.model_type in families.OFFSET_POSITIONS and self.get("position_embedding_type") != "rotary":
            return max(1, length - 2)
        return max(1, int(length * self._rope_factor()))

    def _rope_factor(self) -> float:
        rope = self.section("rope_parameters") or self.section("rope_scaling")
        factor = 1.0
        if "gemma3" not in self.model_type:
            for scheme in [value for value in rope.values() if isinstance(value, dict)] or [rope]:
                if (scheme.get("rope_type") or scheme.get("type")) not in PRESCALED_ROPE:
                    factor = scheme.get("factor") or factor
        if not isinstance(factor, (int, float)) or not 0 < factor < 1e6:
            raise self.invalid("rope_scaling", "an object whose factor is a number above 0")
        return factor


def is_encoder_decoder(document: RawJson) -> bool:
    """A config is saved without is_encoder_decoder where that is its class's default."""
    parts = [document, *(document[key] for key in NESTED_KEYS if isinstance(document.get(key), dict))]
    return any(part.get("is_encoder_decoder", _has_both_halves(part)) is True for part in parts)


def _has_both_halves(part: RawJson) -> bool:
    return (
        str(part.get("model_type")) in families.ENCODER_DECODERS
        or {"encoder_layers", "decoder_layers"} <= part.keys()
        or all(isinstance(part.get(half), dict) for half in ("encoder", "decoder"))
    )


def is_count(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 1e40 and value == int(value)

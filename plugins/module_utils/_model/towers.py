"""The encoders that a multimodal model has for images and sound, each family with its own key names."""

from __future__ import annotations

from dataclasses import dataclass

from .._base.raw import RawJson
from .config import Config, is_count

VISION_KEYS = ("vision_config", "visual", "vision_encoder", "vit_config", "vision_tower_config")
AUDIO_KEYS = ("audio_config", "audio_encoder_config", "sound_config")
DEPTH_KEYS = (
    "num_hidden_layers",
    "depth",
    "num_layers",
    "layers",
    "n_layers",
    "encoder_layers",
    "vt_num_hidden_layers",
)
# Where a tower has both, hidden_size is the width of what it hands to the language model.
WIDTH_KEYS = ("embed_dim", "vt_hidden_size", "hidden_size", "d_model", "width", "hidden_dim", "dim")
FEED_FORWARD_KEYS = ("intermediate_size", "vt_intermediate_size", "encoder_ffn_dim", "ffn_dim", "mlp_dim")
# A nested config is saved without the values that equal its class's own.
BASE_SIZED = {"num_hidden_layers": 12, "hidden_size": 768, "intermediate_size": 3072}
BASE_SIZED_TYPES = ("clip_vision_model", "siglip_vision_model", "idefics3", "idefics3_vision", "smolvlm_vision")


@dataclass(frozen=True)
class Tower:
    depth: int
    width: int
    feed_forward: int
    gated: bool

    @property
    def parameters(self) -> int:
        return self.depth * self.width * (4 * self.width + (3 if self.gated else 2) * self.feed_forward)


def towers(config: Config) -> list[Tower]:
    return [_tower(section) for keys in (VISION_KEYS, AUDIO_KEYS) if (section := _section(config, keys))]


def _section(config: Config, keys: tuple[str, ...]) -> RawJson:
    found = (config.get(key) or config.document.get(key) for key in keys)
    section = next((value for value in found if isinstance(value, dict) and value), {})
    return {**BASE_SIZED, **section} if section.get("model_type") in BASE_SIZED_TYPES else section


def _tower(section: RawJson) -> Tower:
    width, ratio = _first(section, *WIDTH_KEYS), section.get("mlp_ratio")
    by_ratio = int(width * (ratio if isinstance(ratio, (int, float)) and 0 < ratio < 100 else 4))
    gated = section.get("hidden_act") in ("silu", "swiglu") or section.get("model_type") == "pixtral"
    return Tower(_first(section, *DEPTH_KEYS), width, _first(section, *FEED_FORWARD_KEYS) or by_ratio, gated)


def _first(section: RawJson, *keys: str) -> int:
    return next((int(section[key]) for key in keys if is_count(section.get(key)) and section[key]), 0)

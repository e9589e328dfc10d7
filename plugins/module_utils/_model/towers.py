"""The encoders that a multimodal model has for images and sound, each family with its own key names."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypedDict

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
# Where the processor's settings are missing: Qwen-VL's limit, which is the largest in common use.
MOST_PATCHES = 65536
LONGEST_EDGE = 16384
# vLLM warms up with as many of the largest images as make this many tokens, and at least one.
WARM_UP_TOKENS = 2048


class ImageLoad(TypedDict):
    """What passes through the vision tower at once."""

    patches: int
    pixels_per_patch: int
    elements_per_patch: int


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


def image_load(config: Config, processor: dict[str, Any]) -> ImageLoad | None:
    section = _section(config, VISION_KEYS)
    if not section:
        return None
    tower = _tower(section)
    pixels = (_first(section, "patch_size", "spatial_patch_size") or 14) ** 2
    elements = (3 if tower.gated else 2) * tower.feed_forward + 6 * tower.width + 6 * pixels
    patches = _patches(config, section, processor, pixels)
    return {"patches": patches, "pixels_per_patch": pixels, "elements_per_patch": elements}


def _patches(config: Config, section: dict[str, Any], processor: dict[str, Any], pixels: int) -> int:
    # Processors that take any resolution give "longest_edge" as an area.
    area = _first(processor, "max_pixels") or _edge(processor)
    if area > LONGEST_EDGE:
        return area // pixels
    side = _first(section, "image_size")
    tile = side**2 // pixels
    if not tile:
        return WARM_UP_TOKENS * _first(section, "pooling_kernel_size") ** 2 or MOST_PATCHES
    tiles = _tiles(config, processor, side)
    tokens = _first(config.document, "mm_tokens_per_image", "image_seq_length") or tile
    return tile * (tiles if tiles > 1 else max(1, WARM_UP_TOKENS // tokens))


def _tiles(config: Config, processor: dict[str, Any], side: int) -> int:
    """A large image is cut into tiles, and sent once more as a thumbnail."""
    grids = config.document.get("image_grid_pinpoints")
    sizes = (
        [grid for grid in grids if isinstance(grid, list) and all(map(is_count, grid))]
        if isinstance(grids, list)
        else []
    )
    cut = max(
        _first({**processor, **config.document}, "max_dynamic_patch", "max_patches"),
        (_edge(processor) // side) ** 2 if processor.get("do_image_splitting") else 0,
        *(int(math.prod(size)) // side**2 for size in sizes),
    )
    return cut + 1


def _edge(processor: dict[str, Any]) -> int:
    size = processor.get("size")
    return _first(size, "longest_edge") if isinstance(size, dict) else 0


def _section(config: Config, keys: tuple[str, ...]) -> dict[str, Any]:
    found = (config.get(key) or config.document.get(key) for key in keys)
    section = next((value for value in found if isinstance(value, dict) and value), {})
    return {**BASE_SIZED, **section} if section.get("model_type") in BASE_SIZED_TYPES else section


def _tower(section: dict[str, Any]) -> Tower:
    width, ratio = _first(section, *WIDTH_KEYS), section.get("mlp_ratio")
    by_ratio = int(width * (ratio if isinstance(ratio, (int, float)) and 0 < ratio < 100 else 4))
    gated = section.get("hidden_act") in ("silu", "swiglu") or section.get("model_type") == "pixtral"
    return Tower(_first(section, *DEPTH_KEYS), width, _first(section, *FEED_FORWARD_KEYS) or by_ratio, gated)


def _first(section: dict[str, Any], *keys: str) -> int:
    return next((int(section[key]) for key in keys if is_count(section.get(key)) and section[key]), 0)

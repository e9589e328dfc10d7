"""How a checkpoint's weights are quantised, from wherever its tool wrote that down."""

from __future__ import annotations

import re
from typing import Any

from ..._base.errors import OperatorError
from ..._contracts.model import Quantization, Scheme
from ..._contracts.raw import RawJson
from ..config import Config, is_count
from ..documents import Documents

MODELOPT_FILE = "hf_quant_config.json"
# Older GPTQ and AWQ tools write only these, and an engine opens them only when it is told the method.
SIDE_FILES = ("quantize_config.json", "quant_config.json")
# One ModelOpt algorithm or Quark type -> bits, float, quantised activations, group.
NAMED_FORMATS = (
    ("nvfp4", (4, True, False, 16)),
    ("mxfp8", (8, True, True, 32)),
    ("fp4", (4, True, False, 32)),
    ("fp6", (6, True, False, 32)),
    ("w4a8", (4, False, True, 128)),
    ("int4", (4, False, False, 128)),
    ("int8", (8, False, True, None)),
    ("fp8_pb", (8, True, True, 128)),
    ("fp8", (8, True, True, None)),
)


def read_quantization(config: Config, documents: Documents) -> Quantization | None:
    folder = documents.source.name
    if section := stated_section(config):
        return quantization_of(section, config.origin)
    if section := documents.optional(MODELOPT_FILE):
        return quantization_of(section, f"{folder}/{MODELOPT_FILE}")
    for name in SIDE_FILES:
        section = documents.optional(name)
        if "bits" in section or "w_bit" in section:
            method = section.get("quant_method") or ("awq" if "zero_point" in section else "gptq")
            return {**quantization_of({**section, "quant_method": method}, f"{folder}/{name}"), "needs_flag": True}
    return None


def stated_section(config: Config) -> RawJson:
    mlx = config.document.get("quantization")
    if isinstance(mlx, dict) and "bits" in mlx:
        return {"quant_method": "mlx", "bits": mlx["bits"]}
    return config.section("quantization_config") or config.section("compression_config")


def quantization_of(section: RawJson, origin: str) -> Quantization:
    settings = {**section, **_object(section.get("quantization"))}
    method = _method(settings)
    schemes = _named_schemes(settings) or _grouped_schemes(settings) or _plain_schemes(method, settings)
    for bits in (scheme["bits"] for scheme in schemes):
        if not isinstance(bits, int) or not 1 <= bits <= 16:
            text = f"In {origin}, the quantisation's bits are {bits!r:.40}. They must be a whole number from 1 to 16."
            raise OperatorError(text, code="model_invalid")
    packing = settings.get("version") if method == "awq" else settings.get("checkpoint_format")
    packing = "marlin" if settings.get("is_marlin_format") is True else packing or settings.get("quant_algo")
    return {
        "method": method,
        "bits": schemes[0]["bits"],
        "float": schemes[0]["float"],
        "activations": schemes[0]["activations"],
        "fp8_kv": bool(settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")),
        "schemes": [scheme for index, scheme in enumerate(schemes) if scheme not in schemes[:index]],
        "packing": str(packing).lower().rpartition(".")[2] if packing else None,
        "plain_experts": _skips_experts(settings),
        "needs_flag": False,
    }


def _method(settings: RawJson) -> str:
    if settings.get("quant_method"):
        return str(settings["quant_method"]).lower().replace("compressed_tensors", "compressed-tensors")
    if _object(settings.get("producer")).get("name") == "modelopt" or "quant_algo" in settings:
        return "modelopt"
    return "bitsandbytes" if settings.get("load_in_4bit") or settings.get("load_in_8bit") else "unknown"


def _grouped_schemes(settings: RawJson) -> list[Scheme]:
    """As compressed-tensors writes them, and ModelOpt after it."""
    schemes = []
    for group in map(_object, _object(settings.get("config_groups")).values()):
        weights = _object(group.get("weights"))
        if weights:
            scheme = _scheme(
                weights.get("num_bits") or 8,
                weights.get("type") == "float",
                bool(group.get("input_activations")),
                weights.get("group_size") or weights.get("block_structure"),
            )
            scheme["symmetric"] = weights.get("symmetric") is not False
            scheme["reordered"] = weights.get("actorder") in (True, "group", "dynamic")
            schemes.append(scheme)
    return schemes


def _named_schemes(settings: RawJson) -> list[Scheme]:
    layers = _object(settings.get("quantized_layers")).values()
    names = [settings.get("quant_algo"), *(_object(layer).get("quant_algo") for layer in layers)]
    quark = _object(settings.get("global_quant_config"))
    names.append(_object(quark.get("weight")).get("dtype"))
    found = (
        next((shape for sign, shape in NAMED_FORMATS if sign in name), None)
        for name in dict.fromkeys(str(name).lower() for name in names)
    )
    return [_scheme(*shape) for shape in found if shape]


def _plain_schemes(method: str, settings: RawJson) -> list[Scheme]:
    if "fp" in method or method == "modelopt":
        shape = next((shape for sign, shape in NAMED_FORMATS if sign in method), (8, True, True, None))
        return [_scheme(*shape[:3], settings.get("weight_block_size") or shape[3])]
    # GPTQ may set other values for the layers that match a pattern, and AutoRound for those that it names.
    exceptions = {**_object(settings.get("dynamic")), **_object(settings.get("extra_config"))}
    schemes = []
    for own in ({}, *(_object(values) for name, values in exceptions.items() if not name.startswith("-:"))):
        values = {**settings, **own}
        bits = values.get("bits") or values.get("w_bit") or (4 if values.get("load_in_4bit") else 8)
        floats = "fp" in str(values.get("data_type"))
        scheme = _scheme(bits, floats, False, values.get("group_size") or values.get("q_group_size"))
        scheme["symmetric"] = values.get("sym") is not False
        scheme["reordered"] = values.get("desc_act") is True and scheme["group_size"] is not None
        if not own or bits not in (16, 32):
            schemes.append(scheme)
    return schemes


def _scheme(bits: Any, floats: bool, activations: bool, group: Any) -> Scheme:
    size = group[-1] if isinstance(group, list) and group else group
    return {
        # ExLlama states an average, such as 4.65.
        "bits": round(bits) if isinstance(bits, float) and is_count(bits // 1) else bits,
        "float": floats,
        "activations": activations,
        "group_size": int(size) if is_count(size) and size else None,
        "symmetric": True,
        "reordered": False,
    }


def _skips_experts(settings: RawJson) -> bool:
    lists = (settings.get(key) for key in ("ignore", "modules_to_not_convert", "ignored_layers", "exclude_modules"))
    names = [name for listed in lists if isinstance(listed, list) for name in listed]
    names += [name for name in _object(settings.get("dynamic")) if name.startswith("-:")]
    # A name with a number in it spares one layer alone.
    return any(re.fullmatch(r"\D*(?<!shared_)experts[\\.*$]*", str(name)) for name in names)


def _object(value: object) -> RawJson:
    return value if isinstance(value, dict) else {}

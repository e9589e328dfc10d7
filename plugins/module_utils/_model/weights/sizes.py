"""The size of a model's weights, from safetensors headers where it has them."""

from __future__ import annotations

import json
import math
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ..._base.errors import OperatorError
from ..._contracts.model import Quantization, Weights
from ..config import Config
from ..documents import Documents
from ..estimate import estimate_parameters
from .quantization import read_quantization

LARGEST_HEADER = 100_000_000  # the format's own limit
FLOATS = ("F64", "F32", "F16", "BF16")
PACKED_TENSOR = re.compile(r"(qweight|weight_packed|_blocks)$")
SCALE_TENSOR = re.compile(r"(qzeros|scales|g_idx|weight_shape|_scale|_scale_inv|zero_point)$")
# Scales and zero points, as a share of the packed weights, at the smallest group size in common use.
SCALE_OVERHEAD = {4: 1.16, 8: 1.02}


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    size: int


def read_weights(documents: Documents, paths: list[str], config: Config) -> Weights:
    quantization = read_quantization(config, documents)
    if not paths or not all(path.endswith(".safetensors") for path in paths):
        return estimated_weights(config, quantization)
    with ThreadPoolExecutor(8) as pool:
        tensors = [tensor for header in pool.map(lambda path: tensors_in(documents, path), paths) for tensor in header]
    if quantization and quantization["needs_flag"] and not any(PACKED_TENSOR.search(tensor.name) for tensor in tensors):
        quantization = None  # the file was left behind by an earlier save
    parameters = floats = quantized = 0
    for name, dtype, shape, size in tensors:
        elements = math.prod(shape)
        if dtype in FLOATS:
            floats += elements
        else:
            quantized += size
        if quantization and PACKED_TENSOR.search(name):
            parameters += size * 8 // quantization["bits"]
        elif not (quantization and SCALE_TENSOR.search(name)) and not name.endswith("position_ids"):
            parameters += elements
    return {
        "parameters": parameters,
        "weight_bytes": sum(tensor.size for tensor in tensors),
        "weights_estimated": False,
        "float_parameters": floats,
        "quantized_bytes": quantized,
        "quantization": quantization,
    }


def tensors_in(documents: Documents, path: str) -> list[Tensor]:
    size = documents.files[path]["size"]
    prefix = documents.source.read(path, 0, 8) if size >= 8 else bytes(8)
    if prefix == b"version ":
        text = f"{documents.source.name}/{path} is a Git LFS pointer, not weights. Run git lfs pull in that folder."
        raise OperatorError(text, code="model_invalid")
    try:
        (length,) = struct.unpack("<Q", prefix)
        if not 2 <= length <= min(LARGEST_HEADER, size - 8):
            raise ValueError(length)
        header = json.loads(documents.source.read(path, 8, length))
        header.pop("__metadata__", None)
        tensors = [
            Tensor(name, str(spec["dtype"]), list(map(int, spec["shape"])), int(end) - int(start))
            for name, spec in header.items()
            for start, end in [spec["data_offsets"]]
        ]
    except (struct.error, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise documents.invalid(path, "has no valid safetensors header") from None
    expected = 8 + length + sum(tensor.size for tensor in tensors)
    if size < expected:
        raise documents.invalid(path, f"is cut short: it has {size} of its {expected} bytes")
    return tensors


def estimated_weights(config: Config, quantization: Quantization | None) -> Weights:
    parameters = estimate_parameters(config)
    packed = quantized = 0
    if quantization:
        packed = 0 if quantization["plain_experts"] else parameters.experts
        packed += 0 if quantization["method"] == "mxfp4" else parameters.dense
        bits = max(scheme["bits"] for scheme in quantization["schemes"])
        quantized = int(packed * bits / 8 * SCALE_OVERHEAD.get(bits, 1.3))
    floats = parameters.total - packed
    stored = config.get("torch_dtype") or config.document.get("torch_dtype") or config.document.get("dtype")
    return {
        "parameters": parameters.total,
        "weight_bytes": quantized + floats * (4 if stored == "float32" else 2),
        "weights_estimated": True,
        "float_parameters": floats,
        "quantized_bytes": quantized,
        "quantization": quantization,
    }

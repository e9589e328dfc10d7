"""The layers of quantised checkpoints. vLLM's own methods create and load their weights, and then we take them.

Each row goes when vLLM has a good kernel for it on every CPU.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch

from ..kernels import checkpoints
from ..kernels.matrix import Matrix, Source
from . import experts, loading

SCHEMES = "compressed_tensors.schemes.compressed_tensors_"
MOE = "compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_"
# The modules are in vllm.model_executor.layers.quantization.
METHODS: dict[tuple[str, str], list[tuple[str, str, Callable[..., Source]]]] = {
    ("w4a16", "linear"): [
        ("auto_awq", "AutoAWQMarlinLinearMethod", checkpoints.awq),
        ("auto_gptq", "AutoGPTQLinearMethod", checkpoints.gptq),
        (f"{SCHEMES}wNa16", "CompressedTensorsWNA16", checkpoints.w4a16),
    ],
    ("w4a16", "experts"): [
        ("auto_awq", "AutoAWQMoEMethod", checkpoints.awq),
        ("auto_gptq", "AutoGPTQMoEMethod", checkpoints.gptq),
        (f"{MOE}wna16", "CompressedTensorsWNA16MoEMethod", checkpoints.w4a16),
    ],
    ("fp8", "linear"): [
        ("fp8", "Fp8LinearMethod", checkpoints.eight_bits),
        (f"{SCHEMES}w8a8_fp8", "CompressedTensorsW8A8Fp8", checkpoints.eight_bits),
        (f"{SCHEMES}w8a16_fp8", "CompressedTensorsW8A16Fp8", checkpoints.eight_bits),
    ],
    ("fp8", "experts"): [
        ("fp8", "Fp8MoEMethod", checkpoints.eight_bits),
        (f"{MOE}w8a8_fp8", "CompressedTensorsW8A8Fp8MoEMethod", checkpoints.eight_bits),
    ],
    ("w8a8", "linear"): [(f"{SCHEMES}w8a8_int8", "CompressedTensorsW8A8Int8", checkpoints.eight_bits)],
    ("w8a8", "experts"): [(f"{MOE}w8a8_int8", "CompressedTensorsW8A8Int8MoEMethod", checkpoints.eight_bits)],
    ("mxfp4", "experts"): [("mxfp4", "GptOssMxfp4MoEMethod", checkpoints.mxfp4)],
}


class NoKernel:
    def __init__(self, *_given: Any, **_named: Any) -> None:
        pass

    def input_quant_key(self) -> None:
        """Our kernels take their inputs as floats."""


# What those modules call to choose a kernel of vLLM's, which would fail on this CPU.
CHOOSERS: dict[str, dict[str, Any]] = {
    "linear": {
        "choose_mp_linear_kernel": lambda *_given: NoKernel,
        "verify_marlin_supported": NoKernel,
        **{f"init_{kind}_linear_kernel": NoKernel for kind in ("fp8", "wfp8_a16", "int8")},
    },
    "experts": {
        "check_moe_marlin_supports_layer": lambda *_given, **_named: True,
        "resolve_fp8_moe_weight_block_shape": lambda _config, block, *_rest: (block, None),
        **{f"select_{kind}_moe_backend": experts.no_backend for kind in ("wna16", "fp8", "int8", "mxfp4")},
    },
}


def install(scheme: str, layers: str) -> None:
    for module_name, method_name, reader in METHODS[scheme, layers]:
        module = importlib.import_module(f"vllm.model_executor.layers.quantization.{module_name}")
        vars(module).update({name: one for name, one in CHOOSERS[layers].items() if hasattr(module, name)})
        method = getattr(module, method_name)
        if scheme == "w4a16":
            loading.replace(method, "create_weights", _with_exact_scales)
        (experts.take_over if layers == "experts" else _take_over_linear)(method, _reading(reader))


def _with_exact_scales(create_weights: Callable[..., None], *given: Any, **named: Any) -> None:
    """vLLM would round a checkpoint's float16 scales to the model's bfloat16."""
    bound = inspect.signature(create_weights).bind(*given, **named)
    bound.arguments["params_dtype"] = torch.float32
    create_weights(*bound.args, **bound.kwargs)


def _reading(reader: Callable[..., Source]) -> experts.Reader:
    def read(layer: Any, matrix: str) -> Source:
        """A linear layer's ``matrix`` has no name."""
        found: dict[str, Any] = {
            name.removeprefix(f"{matrix}_").removesuffix("_inv"): one.data if matrix else one.data[None]
            for name, one in layer.named_parameters()
            if name.startswith(matrix)
        }
        if "weight" in found:
            shards = layer.moe_config.w13_num_shards if matrix == experts.UP else 1
            widths = [found["weight"].shape[1] // shards] * shards if matrix else layer.logical_widths
            found |= {"block": getattr(layer, "weight_block_size", None), "widths": widths}
        return reader(**{name: found[name] for name in inspect.signature(reader).parameters if name in found})

    return read


def _take_over_linear(method: Any, read: experts.Reader) -> None:
    def finish(self: Any, layer: Any) -> None:
        layer.cpu_linear = Matrix(read(layer, ""))
        # Latent attention wants one layer's weights. With this it multiplies to get them, except with AMX.
        self.use_marlin = True
        if not getattr(layer, "_cpu_skip_gemm_dispatch", False):
            loading.release(*(one for name, one in layer.named_parameters() if name != "bias"))

    method.process_weights_after_loading = finish
    # compressed-tensors has the second name.
    method.apply = method.apply_weights = lambda _method, layer, x, bias=None: layer.cpu_linear(x, None, bias)

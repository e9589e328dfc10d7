"""Runs on vLLM's own Python: python quantise.py MODEL FOLDER LAYOUT... writes FOLDER/LAYOUT for each.

The weights are simply rounded, with no calibration, into the layouts in which such checkpoints are published.
FOLDER/LAYOUT-unpacked is a plain checkpoint with the same values in float32.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

GROUP, BLOCK = 32, 128
INT8, FP8 = {"num_bits": 8, "type": "int"}, {"num_bits": 8, "type": "float"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP}
BY_OUTPUT, BY_TOKEN = {"strategy": "channel"}, {"strategy": "token", "dynamic": True}
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
ROUTERS = ["re:.*gate$", "re:.*router.*"]


def compressed(layout, weights, activations=None):
    group = {"targets": ["Linear"], "weights": {"symmetric": True} | weights, "input_activations": activations}
    section = {"quant_method": "compressed-tensors", "format": layout, "ignore": ["lm_head", *ROUTERS]}
    return section | {"config_groups": {"group_0": group}}


def words(levels, order=range(8)):
    """Packs each eight of the last dimension."""
    eights = levels.int().unflatten(-1, (-1, 8))
    return sum(eights[..., which] << 4 * place for place, which in enumerate(order))


def four_bits(weight, symmetric):
    groups = weight.unflatten(1, (-1, GROUP))
    if symmetric:
        # The value furthest from zero takes the one level that has no mirror image.
        scales = (groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8).half()
    else:
        scales = ((groups.amax(2, keepdim=True) - groups.amin(2, keepdim=True)) / 15).half()
    scales[scales == 0] = 1
    zeros = torch.full(scales.shape, 8) if symmetric else (-groups.amin(2, keepdim=True) / scales).round().clamp(0, 15)
    levels = ((groups / scales).round() + zeros).clamp(0, 15)
    return levels.flatten(1), scales[..., 0], zeros[..., 0], ((levels - zeros) * scales).flatten(1)


def as_gptq(weight):
    levels, scales, zeros, values = four_bits(weight, symmetric=True)
    groups = torch.arange(weight.shape[1], dtype=torch.int32) // GROUP
    return {"qweight": words(levels).T, "qzeros": words(zeros.T - 1), "scales": scales.T, "g_idx": groups}, values


def as_awq(weight):
    (levels, scales, zeros, values), order = four_bits(weight, symmetric=False), (0, 2, 4, 6, 1, 3, 5, 7)
    return {"qweight": words(levels.T, order), "qzeros": words(zeros.T, order), "scales": scales.T}, values


def as_w4a16(weight, symmetric=True):
    levels, scales, zeros, values = four_bits(weight, symmetric)
    parts = {"weight_packed": words(levels), "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}
    return parts | ({} if symmetric else {"weight_zero_point": words(zeros.T).T}), values


def as_w8a8(weight):
    scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    numbers = (weight / scale).round()
    return {"weight": numbers.to(torch.int8), "weight_scale": scale}, numbers * scale


def in_fp8(weight, scale, name="weight_scale", spread=None):
    spread = scale if spread is None else spread
    numbers = (weight / spread).to(torch.float8_e4m3fn)
    return {"weight": numbers, name: scale}, numbers.float() * spread


def as_fp8_blocks(weight):
    scale = torch.nn.functional.max_pool2d(weight.abs()[None], BLOCK, ceil_mode=True)[0] / 448
    spread = torch.kron(scale, torch.ones(BLOCK, BLOCK))[: len(weight), : weight.shape[1]]
    return in_fp8(weight, scale, "weight_scale_inv", spread)


def as_mxfp4(weight):
    """gpt-oss has a matrix as [input, output]."""
    groups = weight.T.contiguous().unflatten(1, (-1, GROUP))
    exponents = groups.abs().amax(2, keepdim=True).log2().floor() - 2
    places = torch.bucketize((groups / exponents.exp2()).abs(), (FP4_VALUES[1:] + FP4_VALUES[:-1]) / 2)
    numbers = (places + 8 * (groups < 0)).byte()
    parts = {"blocks": numbers[..., 0::2] | numbers[..., 1::2] << 4, "scales": (exponents[..., 0] + 127).byte()}
    return parts, (FP4_VALUES[places] * groups.sign() * exponents.exp2()).flatten(1).T


DYNAMIC_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
LAYOUTS = {
    "gptq": (as_gptq, {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": False, "sym": True}),
    "awq": (as_awq, {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"}),
    "w4a16": (as_w4a16, compressed("pack-quantized", INT4)),
    "w4a16-zeros": (lambda weight: as_w4a16(weight, False), compressed("pack-quantized", INT4 | {"symmetric": False})),
    "w8a8": (as_w8a8, compressed("int-quantized", INT8 | BY_OUTPUT, INT8 | BY_TOKEN)),
    "fp8": (as_fp8_blocks, DYNAMIC_FP8 | {"weight_block_size": [BLOCK, BLOCK]}),
    "fp8-tensors": (lambda weight: in_fp8(weight, weight.abs().max() / 448), DYNAMIC_FP8),
    "fp8-outputs": (
        lambda weight: in_fp8(weight, weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 448),
        compressed("float-quantized", FP8 | BY_OUTPUT, FP8 | BY_TOKEN),
    ),
    "mxfp4": (as_mxfp4, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}),
}


def quantise(name, tensor, layout):
    """The tensors that take its place, and its values."""
    convert, layer = LAYOUTS[layout][0], name.removesuffix(".weight")
    if layout == "mxfp4" and name.endswith("_proj"):
        parts, values = zip(*(convert(expert.float()) for expert in tensor), strict=True)
        return {f"{name}_{key}": torch.stack([one[key] for one in parts]) for key in parts[0]}, torch.stack(values)
    if layer.endswith(("input_linear", "output_linear")):
        # Granite keeps all experts in one tensor, and quantised checkpoints have one for each matrix.
        kinds = ("gate", "up") if layer.endswith("input_linear") else ("down",)
        names = [
            f"{layer.rpartition('.')[0]}.experts.{one}.{kind}_proj" for one in range(len(tensor)) for kind in kinds
        ]
        done = [quantise(*pair, layout) for pair in zip(names, tensor.flatten(0, 1).chunk(len(names)), strict=True)]
        tensors = {key: value for parts, _values in done for key, value in parts.items()}
        return tensors, torch.cat([values for _parts, values in done]).view(tensor.shape)
    if layout == "mxfp4" or not layer.endswith(("_proj", "_proj_with_mqa")):
        return {name: tensor}, tensor
    parts, values = convert(tensor.float())
    return {f"{layer}.{part}": value for part, value in parts.items()}, values


def save(source, folder, tensors, settings):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*", ".*"), dirs_exist_ok=True)
    save_file({name: one.contiguous() for name, one in tensors.items()}, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | settings))


def write(source, folder, layout):
    packed, unpacked = {}, {}
    for file in source.glob("*.safetensors"):
        for name, tensor in load_file(file).items():
            tensors, values = quantise(name, tensor, layout)
            packed |= tensors
            unpacked[name] = values.float()
    section = LAYOUTS[layout][1]
    if section["quant_method"] == "fp8":
        routers = [name.removesuffix(".weight") for name in packed if ".gate." in name or ".router." in name]
        section = section | {"modules_to_not_convert": routers}
    save(source, folder / layout, packed, {"quantization_config": section})
    save(source, folder / f"{layout}-unpacked", unpacked, {"dtype": "float32", "torch_dtype": "float32"})


if __name__ == "__main__":
    for one in sys.argv[3:]:
        write(Path(sys.argv[1]), Path(sys.argv[2]), one)

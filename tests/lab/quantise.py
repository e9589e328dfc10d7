"""Runs on vLLM's own Python: python quantise.py MODEL FOLDER writes FOLDER/w8a8 and FOLDER/gptq.

The weights are simply rounded, with no calibration, into the two layouts in which such checkpoints are published.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

GROUP = 32
INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
W8A8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": INT8 | {"strategy": "channel", "dynamic": False},
            "input_activations": INT8 | {"strategy": "token", "dynamic": True},
        }
    },
}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": False, "sym": True}


def as_w8a8(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127
    return {"weight": (weight / scale).round().to(torch.int8), "weight_scale": scale}


def as_gptq(weight):
    rows, columns = weight.shape
    groups = weight.T.reshape(-1, GROUP, rows)
    # The value furthest from zero takes the one level that has no mirror image.
    scales = (groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8).half()
    levels = ((groups / scales).round().clamp(-8, 7) + 8).int().reshape(-1, 8, rows)
    return {
        "qweight": sum(levels[:, place] << 4 * place for place in range(8)),
        "qzeros": torch.full((columns // GROUP, rows // 8), 0x77777777, dtype=torch.int32),
        "scales": scales.squeeze(1),
        "g_idx": torch.arange(columns, dtype=torch.int32) // GROUP,
    }


def write(source, folder, convert, description):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        layer = name.removesuffix(".weight")
        parts = convert(tensor.float()) if layer.endswith("_proj") else {"weight": tensor}
        tensors |= {f"{layer}.{part}": value.contiguous() for part, value in parts.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": description}))


if __name__ == "__main__":
    wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    original = Path(snapshot_download(sys.argv[1], allow_patterns=wanted, local_dir=Path(sys.argv[2], "original")))
    shutil.rmtree(original / ".cache")
    write(original, Path(sys.argv[2], "w8a8"), as_w8a8, W8A8)
    write(original, Path(sys.argv[2], "gptq"), as_gptq, GPTQ)

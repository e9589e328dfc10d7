"""Recognises a repository that is not a model as vLLM loads one, so that the refusal can say what it is."""

from __future__ import annotations

import re

from .._base.errors import OperatorError
from .documents import Documents

GGUF, OPENVINO = "GGUF", "OpenVINO"
# The first whose pattern matches a file names the format.
FOREIGN_FORMATS = {
    GGUF: r"(?i).*\.gguf",
    OPENVINO: r"(.*/)?openvino_\w*model\w*\.(xml|bin)",
    "ONNX": r".*\.(onnx|onnx_data|ort)",
    "Core ML": r".*\.(mlpackage|mlmodelc|mlmodel)(/.*)?",
    "TensorRT": r".*\.(engine|plan)|rank\d+\.safetensors",
    "TensorFlow": r"(.*/)?(tf_model[^/]*\.h5|saved_model\.pb)|.*\.(tflite|litertlm|keras|weights\.h5)",
    "Flax": r"(.*/)?flax_model[^/]*\.msgpack",
    "MLX": r"weights[^/]*\.npz",
    "MLC": r"params_shard_\d+\.bin",
    "GGML": r"(.*/)?[^/]*ggml[^/]*\.bin",
    "llamafile": r".*\.llamafile",
    "ExecuTorch": r".*\.pte",
    "NeMo": r".*\.nemo",
    "PaddlePaddle": r".*\.pdparams",
    "Meta's original": r"(.*/)?consolidated\.\d+\.pth",
    "diffusers": r"model_index\.json|(.*/)?diffusion_pytorch_model[^/]*",
}
CTRANSLATE2_VOCABULARY = re.compile(r"(shared_|source_)?vocabulary\.(json|txt)")
FIX = "Name the model that it was made from, in Transformers format with safetensors files."


def foreign_format(documents: Documents, weights: list[str]) -> str | None:
    """Many repositories hold other formats beside the one that vLLM loads, and those do no harm."""
    paths = documents.files
    if any(not re.match(r"diffusion_|rank\d", path) for path in weights):
        return None
    if "model.bin" in paths and any(map(CTRANSLATE2_VOCABULARY.fullmatch, paths)):
        return "CTranslate2"
    return next((name for name, sign in FOREIGN_FORMATS.items() if any(re.fullmatch(sign, p) for p in paths)), None)


def refuse_adapter(documents: Documents, weights: list[str]) -> None:
    own_weights = [path for path in weights if not path.startswith("adapter_model")]
    if "adapter_config.json" not in documents.files or (own_weights and "config.json" in documents.files):
        return
    adapter = documents.optional("adapter_config.json")
    base = adapter.get("base_model_name_or_path")
    name, kind = documents.source.name, str(adapter.get("peft_type") or "LORA")
    if kind.upper() == "LORA":
        text = (
            f"{name} is a LoRA adapter, not a whole model. Name its base model{f', {base!s:.100},' if base else ''} "
            "as vllm_model, and the adapter in vllm_adapters."
        )
    else:
        text = f"{name} is a {kind:.40} adapter, and vLLM loads only LoRA adapters. Merge it into its base model."
    raise OperatorError(text, code="model_invalid")


def missing_config(documents: Documents) -> OperatorError:
    foreign = foreign_format(documents, [])
    inner = sorted(path.rpartition("/")[0] for path in documents.files if path.endswith("/config.json"))
    if foreign:
        hint = f"vLLM's CPU back end does not run {foreign} files. {FIX}"
    elif "refs/main" in documents.files:
        hint = "It is a folder of the Hub's cache. Name the folder inside its snapshots/."
    elif inner:
        hint = f"Its folder {inner[0]} has one. If that is the model, name that folder on the host."
    else:
        hint = "Name a model in Hugging Face Transformers format."
    return OperatorError(f"{documents.source.name} has no config.json. {hint}", code="model_invalid")

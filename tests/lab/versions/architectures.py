"""The models that one version serves, has dropped, or can read only with the model's own code."""

import ast
import re
import subprocess
import sys
import zipfile

from lab import BUILD, locked
from lab.versions.syntax import Module

# A model that is in several of vLLM's lists does what the first says, unless it is told otherwise.
TASKS = {
    "_TEXT_GENERATION_MODELS": "generate",
    "_MULTIMODAL_MODELS": "generate",
    "_TRANSFORMERS_SUPPORTED_MODELS": "generate",
    "_LATE_INTERACTION_MODELS": "token_embed",
    "_EMBEDDING_MODELS": "embed",
    "_SEQUENCE_CLASSIFICATION_MODELS": "classify",
    "_TOKEN_CLASSIFICATION_MODELS": "token_classify",
    "_REWARD_MODELS": "token_classify",
    "_SPECULATIVE_DECODING_MODELS": "draft",
}


def model_facts(tree):
    registry = Module(tree, "vllm.model_executor.models.registry")
    config = Module(tree, "vllm.config.model")
    tasks = {name: task for group, task in reversed(TASKS.items()) for name in registry.keys(group)}
    # That list has embedding models too, which only their class tells apart.
    by_transformers = _classes(registry, "_TRANSFORMERS_SUPPORTED_MODELS")
    tasks |= {name: "embed" for name, code in by_transformers.items() if code.endswith("EmbeddingModel")}
    suffixes = ast.literal_eval(config["_SUFFIX_TO_DEFAULTS"])
    own_types = Module(tree, "vllm.transformers_utils.config").keys("_CONFIG_REGISTRY")
    dropped = ast.literal_eval(registry["_PREVIOUSLY_SUPPORTED_MODELS"])
    with _transformers_wheel(tree) as wheel:
        known_types, (usable, unusable) = _transformers_types(wheel), _transformers_models(wheel)
    bases = {name.removesuffix("PreTrainedModel") for name in unusable - usable if name.endswith("PreTrainedModel")}
    return {
        "architectures": dict(sorted(tasks.items())),
        "gpu_only": _with_code(registry, tasks, _calls_gpu_kernels),
        "need_triton": _with_code(registry, tasks, _calls_triton_kernels),
        "run_as_generators": _run_as_generators(registry, tasks),
        "suffixes": {suffix: "generate" if runner == "generate" else task for suffix, (runner, task) in suffixes},
        "dropped": dict(sorted(dropped.items())),
        "left_to_transformers": sorted(dropped.keys() & usable),
        "beyond_transformers": sorted(bases - {""}),
        "remote_code": _remote_code(Module(tree, "tests.models.registry")),
        "model_types": sorted(known_types),
        "own_model_types": sorted(own_types),
        "no_float16": sorted(config.keys("_FLOAT16_NOT_SUPPORTED_MODELS")),
    }


def _classes(registry, group):
    listed = registry[group]
    return {name.value: entry.elts[1].value for name, entry in zip(listed.keys, listed.values, strict=True) if name}


def _with_code(registry, tasks, has_the_trait):
    listed = (pair for group in TASKS for pair in zip(registry[group].keys, registry[group].values, strict=True))
    homes = {name.value: entry.elts[0].value for name, entry in listed if name and tasks[name.value] != "draft"}
    modules = {
        name: home if home.startswith("vllm.") else f"vllm.model_executor.models.{home}" for name, home in homes.items()
    }
    return sorted(name for name, module in modules.items() if has_the_trait(registry.other(module)))


def _calls_gpu_kernels(module):
    """A model with a folder for each maker's hardware, and none for CPUs; or Mamba-1, whose scan csrc/cpu lacks."""
    if module.name.startswith("vllm.models."):
        folder = module.root.joinpath(*module.name.split(".")[:3])
        falls_back = "vllm.model_executor.models." in (folder / "__init__.py").read_text()
        return (folder / "nvidia").exists() and not ((folder / "cpu").exists() or falls_back)
    has_scan = "selective_scan_fwd" in (module.root / "csrc/cpu/torch_bindings.cpp").read_text()
    return "layers.mamba.mamba_mixer import" in module.path.read_text() and not has_scan


def _calls_triton_kernels(module):
    """Of the linear attentions, only Qwen's has kernels in C++."""
    return re.search(
        r"layers\.mamba\.(linear\.|gdn\.(?!qwen|base))|flash_linear_attention\.ops\.kda", module.path.read_text()
    )


def _run_as_generators(registry, tasks):
    classes = _classes(registry, "_EMBEDDING_MODELS")
    return sorted(name for name, code in classes.items() if tasks[name] == "embed" and code.endswith("ForCausalLM"))


def _remote_code(examples):
    """vLLM keeps no list of them, but its tests say which need the flag."""
    return sorted(
        {
            name.value
            for group in examples.names()
            if group.endswith("_MODELS") and isinstance(examples[group], ast.Dict)
            for name, example in zip(examples[group].keys, examples[group].values, strict=True)
            if name and "trust_remote_code=True" in ast.unparse(example)
        }
    )


@locked("transformers")
def _transformers_wheel(tree):
    """Transformers reads config.json for vLLM. The archive names the release that vLLM was tested with."""
    pin = re.search(r"^transformers==[\d.]+", (tree / "requirements/test/cpu.txt").read_text(), re.M)[0]
    folder = BUILD / "transformers" / pin
    if not any(folder.glob("*.whl")):
        subprocess.run(
            [sys.executable, "-m", "pip", "download", "-q", "--no-deps", f"--dest={folder}", pin], check=True
        )
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def _transformers_types(wheel):
    files = (name for name in wheel.namelist() if re.search(r"/auto/(auto_mappings|configuration_auto)\.py", name))
    source = "".join(wheel.read(name).decode() for name in files)
    return set(re.findall(r'"([\w.-]+)"[,:]\s*"\w+Config"', source)) - {"CONFIG_MAPPING"}


def _transformers_models(wheel):
    """vLLM can run Transformers' own code for a model, if that code lets its attention be replaced."""
    files = (name for name in wheel.namelist() if re.fullmatch(r"transformers/models/\w+/modeling_\w+\.py", name))
    usable, unusable = set(), set()
    for source in (wheel.read(name).decode() for name in files):
        own_attention = re.search(r"class \w*Attention\w*\(nn\.Module\)", source)
        fixed = own_attention and "ALL_ATTENTION_FUNCTIONS" not in source
        (unusable if fixed else usable).update(re.findall(r"^class (\w+)\(", source, re.M))
    return usable, unusable

"""What installing one version takes, and which of our patches it still needs."""

import ast
import re

from lab.sources import requirements

# The build derives the tag from the symbols that the libraries use, so no source file has it, and vLLM's guide names
# an older one. The files of 0.30.0 to 0.32.0 have this tag. Later versions are built by the same recipe.
WHEEL_GLIBC = "2.39"


def install_facts(tree, version):
    torch = next(found[1] for line in requirements(tree) if (found := re.match(r"torch==([\d.]+)\+cpu", line)))
    return {
        "torch": torch,
        "torchvision": _torchvision_released_with(torch),
        "python_tag": re.search(r"--py-limited-api=(cp\d+)", (tree / "docker/Dockerfile.cpu").read_text())[1],
        "wheel_glibc": WHEEL_GLIBC,
        "image": f"docker.io/{_image_repository(tree)}:v{version}",
        "needs_triton": "requires Triton (triton-cpu)" in (tree / "vllm/platforms/cpu.py").read_text(),
        "patches": [name for name, is_needed in PATCHES.items() if is_needed(tree)],
    }


def _torchvision_released_with(torch):
    _major, minor, patch = torch.split(".")
    return f"0.{int(minor) + 15}.{patch}"


def _image_repository(tree):
    """The one where the release joins its CPU images for x86-64 and Arm under one tag."""
    script = (tree / ".buildkite/scripts/publish-release-images.sh").read_text()
    return re.search(r'manifest create "(\S+-cpu):(v\$\{RELEASE_VERSION\})" "\1:\2-x86_64" "\1:\2-arm64"', script)[1]


def _cannot_load_its_compiled_model(tree):
    """It calls finalize_loading without asking whether the compiler's output has that method."""
    source = (tree / "vllm/compilation/decorators.py").read_text()
    return ".compiled_fn.finalize_loading(" in source and '"finalize_loading"' not in source


def _slot_mapping_gets_the_wrong_arguments(tree):
    """The fallback for a Triton kernel is called with the kernel's arguments, in the kernel's order."""
    fallbacks = tree / "vllm/utils/cpu_triton_utils.py"
    if not fallbacks.exists():
        return False
    kernel = _parameters(tree / "vllm/v1/worker/block_table.py", "kernel")
    return _parameters(fallbacks, "_compute_slot_mapping_kernel_impl") != kernel


def _sampling_settings_are_lost(tree):
    """The fallback that repeats them for each guessed token fills a copy of its output."""
    fallbacks = tree / "vllm/utils/cpu_triton_utils.py"
    return fallbacks.exists() and bool(
        re.search(r"expand_kernel_impl\(\s*_ensure_int64\(output", fallbacks.read_text())
    )


def _chooses_linear_kernels_in_one_place(tree):
    """Its layers import that function at each use, and so find ours. It has no kernel for 16 bits with AVX2 alone."""
    layers, name = tree / "vllm/model_executor/layers", "dispatch_cpu_unquantized_gemm"
    users = [(layers / file).read_text() for file in ("linear.py", "vocab_parallel_embedding.py")]
    late_import = f"    from vllm.model_executor.layers.utils import {name}"
    if not all(late_import in source for source in users) or "fbgemm" in (layers / "utils.py").read_text().lower():
        return False
    return _parameters(layers / "utils.py", name) == ["layer", "remove_weight"]


def _has_our_places_to_count(tree):
    app = tree / "vllm/entrypoints/launchers/app.py"
    adds_middleware = app.exists() and "    init_entrypoints_middleware(args, app" in app.read_text()
    engine = (tree / "vllm/v1/engine/async_llm.py").read_text()
    return adds_middleware and all(f"    async def {name}(" in engine for name in ("generate", "encode"))


def _names_each_sequence_in_one_place(tree):
    engine = (tree / "vllm/v1/engine/async_llm.py").read_text()
    processor = (tree / "vllm/v1/engine/input_processor.py").read_text()
    is_static = "    @staticmethod\n    def assign_request_id(request" in processor
    return is_static and "input_processor.assign_request_id(request)" in engine and _has_our_places_to_count(tree)


def _counts_cached_files_as_used(tree):
    source = (tree / "vllm/utils/cpu_resource_utils.py").read_text()
    return "= get_cgroup_memory_usage()" in source and "memory.stat" not in source


def _backtracks_over_error_texts(tree):
    return r'r"(?:/[\w\-]+)+/[\w\-]+\.\w+"' in (tree / "vllm/entrypoints/serve/exception_handling/utils.py").read_text()


def _refuses_coheres_clients(tree):
    protocol = (tree / "vllm/entrypoints/pooling/scoring/protocol.py").read_text()
    embedder = (tree / "vllm/entrypoints/pooling/embed/io_processor.py").read_text()
    places = ("class EmbedIOProcessor(", "def _validate_input_type(", "def _get_task_instruction_prefix(")
    refuses = "max_tokens_per_doc: int = " in protocol or "does not define any input_type" in embedder
    return refuses and _has_our_places_to_count(tree) and all(place in embedder for place in places)


def _warms_up_its_chat_template(tree):
    renderer = (tree / "vllm/renderers/online_renderer.py").read_text()
    places = ("    def warmup(self)", "self.use_harmony = ", "self.parser: ", "self.chat_template = ")
    notes_prompts = "    def set_prompt_token_ids(" in (tree / "vllm/parser/abstract_parser.py").read_text()
    return notes_prompts and all(place in renderer for place in places)


def _parameters(path, name):
    functions = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef))
    return [argument.arg.removesuffix("_ptr") for argument in next(f for f in functions if f.name == name).args.args]


PATCHES = {
    "restart": _cannot_load_its_compiled_model,
    "page_cache": _counts_cached_files_as_used,
    "slot_mapping": _slot_mapping_gets_the_wrong_arguments,
    "speculative_sampling": _sampling_settings_are_lost,
    "kernels": _chooses_linear_kernels_in_one_place,
    "usage": _has_our_places_to_count,
    "teams": _names_each_sequence_in_one_place,
    "error_text": _backtracks_over_error_texts,
    "cohere_clients": _refuses_coheres_clients,
    "parsers": _warms_up_its_chat_template,
}

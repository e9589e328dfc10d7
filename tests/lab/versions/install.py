"""What installing one version takes, and which of our patches it still needs."""

import ast
import re

from lab.sources import requirements


def install_facts(tree):
    guide = (tree / "docs/getting_started/installation/cpu.x86.inc.md").read_text()
    return {
        "torch": next(found[1] for line in requirements(tree) if (found := re.match(r"torch==([\d.]+)\+cpu", line))),
        "wheel_glibc": re.search(r"releases/download/\S+-manylinux_(2_\d+)_x86_64", guide)[1].replace("_", "."),
        "needs_triton": "requires Triton (triton-cpu)" in (tree / "vllm/platforms/cpu.py").read_text(),
        "patches": [name for name, is_needed in PATCHES.items() if is_needed(tree)],
    }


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


def _refuses_coheres_clients(tree):
    protocol = (tree / "vllm/entrypoints/pooling/scoring/protocol.py").read_text()
    embedder = (tree / "vllm/entrypoints/pooling/embed/io_processor.py").read_text()
    places = ("class EmbedIOProcessor(", "def _validate_input_type(", "def _get_task_instruction_prefix(")
    refuses = "max_tokens_per_doc: int = " in protocol or "does not define any input_type" in embedder
    return refuses and _has_our_places_to_count(tree) and all(place in embedder for place in places)


def _parameters(path, name):
    functions = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef))
    return [argument.arg.removesuffix("_ptr") for argument in next(f for f in functions if f.name == name).args.args]


PATCHES = {
    "restart": _cannot_load_its_compiled_model,
    "slot_mapping": _slot_mapping_gets_the_wrong_arguments,
    "guess_sampling": _sampling_settings_are_lost,
    "linear": _chooses_linear_kernels_in_one_place,
    "usage": _has_our_places_to_count,
    "cohere_clients": _refuses_coheres_clients,
}

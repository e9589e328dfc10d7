"""Every flag and variable that the collection can hand to vLLM, with one of each that it cannot."""

from ansible_collections.cpuserve.llm.plugins.module_utils._load.generator import Load
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import interface_for
from support.planning import ENCODER, SMALL, host, instance


def bench_arguments(load):
    target = {"url": "http://127.0.0.1:8000", "seed": 1, "report": "report.json", "model_folder": "/srv/model"}
    return load.arguments(interface_for("chat")["load_generator"], served_name="chat", **target)


def everything():
    instances = [
        instance(served=SMALL),
        instance(served=ENCODER),
        instance(served=SMALL, workload="embedding"),
        instance(host(cores=4), SMALL, kv_cache_space="700MiB", enforce_eager=True, prefix_caching=False),
        instance(tensor_parallel_size=2, kv_cache_dtype="fp8", tool_parser="hermes", served_names=["a", "b"]),
        instance(extra_args=["--no-enable-chunked-prefill"]),
    ]
    return {
        "serve": [*(item.args for item in instances), ["--no-such-flag"]],
        "bench": [bench_arguments(Load(2, 4, 300, 8, 256, prefixes)) for prefixes in (1, 2)],
        "variables": sorted({"VLLM_NO_SUCH_VARIABLE", *(name for item in instances for name in item.env)}),
    }

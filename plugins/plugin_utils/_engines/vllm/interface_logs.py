"""What vLLM's log lines mean. Causes that any program can have are in module_utils/_base/diagnosis.py."""

from __future__ import annotations

from ....module_utils._contracts.interface import LogPatterns

# As in "(Worker pid=7) ERROR 01-02 03:04:05 [executor.py:9] ". PyTorch puts "[rank0]: " before a traceback.
LINE_PREFIX = r"(\([\w-]+ pid=\d+\) |\[rank\d+\]: )*((INFO|WARNING|ERROR) [\d-]+ [\d:]+ \[[^\]]+\] )?"
CAUSES = (
    (r"less than requested memory for kv|less than desired CPU memory", "memory_in_use",
     "too little memory is free for the KV cache. Stop what else uses it, or lower vllm_kv_cache_space"),
    (r"To serve at least one request", "kv_cache_too_small",
     "the KV cache cannot hold one request. Raise vllm_kv_cache_space, or lower vllm_max_model_len"),
    (r"GatedRepoError|gated repo", "gated_model",
     "an argument names a gated model, and the service runs offline. Point it at a folder"),
    (r"LocalEntryNotFoundError|OfflineModeIsEnabled", "model_files",
     "the model wants a file from the Hub, and the service runs offline"),
    (r"Insufficient space in /dev/shm", "shared_memory", "/dev/shm is too small. Enlarge it"),
    (r"Failed to infer device type|libcuda\.so", "cuda_build", "this is a CUDA build of vLLM. Install the CPU build"),
    (r"_OpNamespace' '_C|libnuma\.so", "kernels_missing", "vLLM's CPU kernels did not load"),
    (r"InvalidCxxCompiler|Python\.h: No such file", "compiler", "g++ or Python's headers are missing"),
    (r"kernel failed its test", "kernel_test",
     "a kernel that its weights need failed its test on this CPU. Set vllm_weight_format to auto, with a plain model"),
    (r"tool parser does not fit|--tool-call-parser \S+ cannot be used with", "tool_parser",
     "its tool parser cannot read this model's calls. Set vllm_tool_parser to auto, another name, or off"),
    (r"reasoning parser does not fit|--reasoning-parser \S+ cannot be used with", "reasoning_parser",
     "a parser does not fit this model. Set vllm_reasoning_parser to auto, another name, or off"),
    (r"Cannot reach the LMCache MP server", "disk_cache",
     "its disk cache does not answer. The journal of cpuserve-disk-cache-* says why"),
    (r"trust_remote_code=True", "remote_code",
     "the model ships its own code. If you trust it, add --trust-remote-code to vllm_extra_args"),
)  # fmt: skip
SLOW_SIGNS = {
    r"([gs]et_mempolicy|numa_set_membind).*(not permitted|errno: 1\b)": (
        "NUMA calls are blocked, so its memory may lie on a far node. A container needs CAP_SYS_NICE."
    ),
    r"kernel is not used, so vLLM's own is": (
        "one of our kernels failed its test, so it fell back to vLLM's own. Try vllm_weight_format: native."
    ),
    r"Compiling model again due to a load failure": "it could not load its compiled model, so restarts are slow.",
}


def log_patterns() -> LogPatterns:
    return {
        "line_prefix": LINE_PREFIX,
        "causes": [{"pattern": pattern, "code": code, "text": text} for pattern, code, text in CAUSES],
        "slow_signs": [{"pattern": pattern, "text": text} for pattern, text in SLOW_SIGNS.items()],
    }

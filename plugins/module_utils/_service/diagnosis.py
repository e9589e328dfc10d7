"""Names the cause of a failed or a slow start in one line, from the journal."""

from __future__ import annotations

import re

# The first match wins, so causes come before their consequences.
CAUSES = (
    (r"oom-kill|OOM killer|Cannot allocate memory|can't allocate memory|std::bad_alloc|MemoryError", "out_of_memory",
     "out of memory. Lower vllm_kv_cache_space, or stop what else uses the host's RAM"),
    (r"Illegal instruction|SIGILL|status=4/ILL|exit ?code:? -4\b", "illegal_instruction",
     "illegal instruction: this build of vLLM needs CPU features that the host lacks"),
    (r"less than requested memory for kv|less than desired CPU memory", "memory_in_use",
     "too little memory is free for the KV cache. Stop what else uses it, or lower vllm_kv_cache_space"),
    (r"To serve at least one request", "kv_cache_too_small",
     "the KV cache cannot hold one request. Raise vllm_kv_cache_space, or lower vllm_max_model_len"),
    (r"GatedRepoError|gated repo", "gated_model",
     "an argument names a gated model, and the service runs offline. Point it at a folder"),
    (r"LocalEntryNotFoundError|OfflineModeIsEnabled", "model_files",
     "the model wants a file from the Hub, and the service runs offline"),
    (r"Insufficient space in /dev/shm", "shared_memory", "/dev/shm is too small. Enlarge it"),
    (r"No space left on device", "disk_full", "the disk is full"),
    (r"Address already in use", "port_in_use", "another process holds its port"),
    (r"Failed to infer device type|libcuda\.so", "cuda_build", "this is a CUDA build of vLLM. Install the CPU build"),
    (r"failed to map segment from shared object|cannot open shared object file: Operation not permitted"
     r"|status=203/EXEC|\[Errno 1\] Operation not permitted: '/(opt|var/cache)/cpuserve/", "execution_blocked",
     "its code may not be run. Look for a noexec mount, or a denial by fapolicyd or SELinux"),
    (r"_OpNamespace' '_C|libnuma\.so", "kernels_missing", "vLLM's CPU kernels did not load"),
    (r"InvalidCxxCompiler|Python\.h: No such file", "compiler", "g++ or Python's headers are missing"),
    (r"trust_remote_code=True", "remote_code",
     "the model ships its own code. If you trust it, add --trust-remote-code to vllm_extra_args"),
    (r"status=226/NAMESPACE", "sandbox", "systemd cannot set up the unit's sandbox. A container needs CAP_SYS_ADMIN"),
    (r"exit ?code:? -9\b|status=9/KILL", "killed", "a process was killed, most likely for lack of memory"),
)  # fmt: skip
# The engine runs on after these, but more slowly.
SLOW_SIGNS = {
    r"([gs]et_mempolicy|numa_set_membind).*(not permitted|errno: 1\b)": (
        "NUMA calls are blocked, so its memory may lie on a far node. A container needs CAP_SYS_NICE."
    ),
    r"Compiling model again due to a load failure": "it could not load its compiled model, so restarts are slow.",
}
PROCESS_PREFIX = re.compile(r"^(\([\w-]+ pid=\d+\) )*((INFO|WARNING|ERROR) [\d-]+ [\d:]+ \[[^\]]+\] )?")
ERROR_LINE = re.compile(r"[\w.]*(Error|Exception): |.*\berror: |\s*Value error, ")
LONGEST_LINE = 240


def plain(line: str) -> str:
    return PROCESS_PREFIX.sub("", re.sub(r"\x1b\[[\d;]*m", "", line)).strip()[:LONGEST_LINE]


def slow_signs(journal: list[str]) -> list[str]:
    return [text for pattern, text in SLOW_SIGNS.items() if any(re.search(pattern, line) for line in journal)]


def diagnose(journal: list[str]) -> tuple[str, str]:
    """A code, and a sentence without its full stop."""
    text = "\n".join(journal)
    for pattern, code, sentence in CAUSES:
        if re.search(pattern, text):
            return code, sentence
    errors = [line for line in map(plain, journal) if ERROR_LINE.match(line)]
    # The first error is the worker's own; those after it only say that the worker failed.
    specific = [line for line in errors if "validation error" not in line] or errors
    return "unknown", specific[0].rstrip(".") if specific else "the journal names no cause"

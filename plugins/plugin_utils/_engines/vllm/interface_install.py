"""What a host must know of vLLM to install it and to test the installation."""

from __future__ import annotations

from ....module_utils._contracts.install import EngineBuild
from .interface_logs import log_patterns


def engine_build(version: str) -> EngineBuild:
    return {
        "name": "vLLM",
        "package": "vllm",
        "release_folder": f"v{version}",
        "wheel_name": f"vllm-{version}+cpu-cp38-abi3-manylinux_${{glibc}}_${{arch}}.whl",
        "bundled_tcmalloc": "lib*/python3*/site-packages/vllm/libs/libtcmalloc*.so*",
        # Intel's OpenMP, where the wheel brought it. Elsewhere vLLM adds PyTorch's own libgomp by itself.
        "other_preloads": ["lib/libiomp5.so"],
        "self_test_module": "cpuserve_vllm.self_test",
        "logs": log_patterns(),
    }

"""With ISA=avx2, every contender is held to AVX2, so that a newer CPU can stand in for one without bfloat16."""

import os
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host

HELD = os.environ.get("ISA") == "avx2"
SWITCHES = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}


def host():
    return read_host() | ({"isa": "avx2", "native_bf16": False, "cpu_flags": ["avx2"]} if HELD else {})


def held(env):
    if not HELD:
        return env
    search = [str(Path(__file__).with_name("avx2_site")), *filter(None, [env.get("PYTHONPATH")])]
    return env | SWITCHES | {"PYTHONPATH": os.pathsep.join(search)}

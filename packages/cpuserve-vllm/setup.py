"""Compiles the kernels into the wheel. Where that cannot be done, the wheel holds the cause in their place."""

from __future__ import annotations

import importlib.util
import os
import platform
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = "csrc/operators.cpp"
FLAGS = ["-std=c++20", "-O2", "-ftree-vectorize", "-fopenmp", "-ffp-contract=fast", "-fno-strict-aliasing"]
# Without these, the compiler rounds one number at a time.
FLAGS += ["-fno-math-errno", "-fno-trapping-math"]
# The first stops it from keeping stored sums in registers that the kernels need.
FLAGS += ["-fno-predictive-commoning", "-fvisibility=hidden"]
# A host may come back from a restart on another CPU, so there is a library for each. kernels/__init__.py chooses.
INSTRUCTION_SETS = {
    "x86_64": {
        "avx2": ["-march=x86-64-v3"],
        "avx512": ["-march=x86-64-v4"],
        "avx512_vnni": ["-march=x86-64-v4", "-mavx512vnni"],
    },
    "aarch64": {"neon": ["-march=armv8.2-a+dotprod+fp16"]},
}


def compile_operators(folder: Path) -> str | None:
    """Returns why a library is missing, if one is."""
    if platform.machine() not in INSTRUCTION_SETS:
        return f"it is for x86-64 and Arm, and this CPU is {platform.machine()}"
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return "PyTorch is not installed"
    torch = Path(spec.origin).parent
    command = [os.environ.get("CXX", "c++"), *FLAGS, "-isystem", f"{torch}/include", SOURCE]
    # A routine that this PyTorch lacks must fail here, and not when an engine first calls it.
    command += ["-shared", "-fPIC", "-Wl,--no-undefined", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    for name, flags in INSTRUCTION_SETS[platform.machine()].items():
        if problem := run_compiler([*command, *flags, "-o", str(folder / f"{name}.so")]):
            return problem
    return None


def run_compiler(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=os.environ | {"LC_ALL": "C"}
        )
    except OSError as error:
        return f"the C++ compiler does not start: {error}"
    if not done.returncode:
        return None
    print(done.stderr)
    causes = (line for line in done.stderr.splitlines() if "error:" in line or "undefined reference" in line)
    return f"it did not compile: {next(causes, f'exit code {done.returncode}')[-300:]}"


class BuildOperators(build_ext):
    def run(self) -> None:
        folder = Path(self.build_lib, "cpuserve_vllm/kernels")
        if problem := compile_operators(folder):
            (folder / "build_failure.txt").write_text(problem, encoding="utf-8")


setup(ext_modules=[Extension("cpuserve_vllm.kernels.operators", [SOURCE])], cmdclass={"build_ext": BuildOperators})

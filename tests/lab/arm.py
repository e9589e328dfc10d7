"""Builds our package for Arm, and runs its kernels' tests there, on Debian's Python and real PyTorch under QEMU."""

import os
import shutil
import subprocess

from lab import BUILD, ROOT

FOLDER = BUILD / "arm"
SYSTEM, LIBRARIES, SOURCE, TARGET = (FOLDER / name for name in ("system", "libraries", "source", "package"))
# The last PyTorch whose usual wheel for Arm needs no CUDA.
PACKAGES = ("torch==2.10.0", "setuptools", "pytest", "numpy")
# It lacks the function by which the kernels' library is chosen.
CAPABILITIES = "import torch\ntorch.cpu.get_capabilities = lambda: {'dot': True, 'fp16_arith': True}\n"
# The core of Graviton2 and Ampere Altra, the oldest that the kernels are for.
PYTHON = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", SYSTEM, SYSTEM / "usr/bin/python3"]


def prepare():
    extract = ["mmdebstrap", "--quiet", "--variant=extract", "--arch=arm64", "--skip=check/qemu"]
    subprocess.run([*extract, "--include=python3,libstdc++6,libgomp1", "bookworm", SYSTEM], check=True)
    install = ["uv", "pip", "install", "--quiet", "--system-certs", "--compile-bytecode", f"--target={LIBRARIES}"]
    platform = ["--python-platform=aarch64-manylinux_2_28", "--python-version=3.11"]
    subprocess.run([*install, *platform, *PACKAGES], check=True)
    (LIBRARIES / "capabilities.py").write_text(CAPABILITIES)


def main():
    if not (LIBRARIES / "capabilities.py").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
        prepare()
    for folder in (SOURCE, TARGET):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "packages/cpuserve-vllm", SOURCE)
    env = {"PATH": os.environ["PATH"], "CXX": "aarch64-linux-gnu-g++", "PYTHONPATH": f"{TARGET}:{LIBRARIES}"}
    subprocess.run([*PYTHON, SOURCE / "install.py", TARGET], env=env, check=True)
    tests = [SOURCE / f"tests/test_{name}.py" for name in ("kernels", "experts", "attention")]
    subprocess.run([*PYTHON, "-m", "pytest", "-q", "-p", "capabilities", *tests], env=env, check=True)


if __name__ == "__main__":
    main()

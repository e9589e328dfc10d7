"""install.py where the kernels cannot be built. The other tests run on what it makes where they can."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import setuptools


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(Path(__file__).parents[1], tmp_path / "source", ignore=shutil.ignore_patterns("tests"))


def problem_once_installed(source, *python_options, **env):
    target = source.with_name("target")
    install = [sys.executable, *python_options, "source/install.py", "target"]
    subprocess.run(install, cwd=source.parent, env=os.environ | env, check=True)
    assert list(target.rglob("*.so")) == []
    # Without site-packages, and so without PyTorch.
    ask = [sys.executable, "-S", "-c", "from cpuserve_vllm.kernels import problem_with; print(problem_with('int8'))"]
    return subprocess.check_output(ask, env={"PYTHONPATH": str(target)}, text=True).strip()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("#include <Missing.h>\n", "fatal error: Missing.h: No such file or directory"),
        ("void missing();\nvoid call() { missing(); }\n", "undefined reference to `missing()'"),
    ],
    ids=["compiler", "linker"],
)
def test_a_failed_build_leaves_its_cause(source, code, cause):
    (source / "csrc/operators.cpp").write_text(code)
    assert problem_once_installed(source).endswith(cause)


def test_without_a_compiler(source):
    assert problem_once_installed(source, PATH="/nonexistent").startswith("the C++ compiler does not start")


def test_without_pytorch(source, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for pattern in ("setuptools*", "_distutils_hack"):
        for path in Path(setuptools.__file__).parents[1].glob(pattern):
            (tools / path.name).symlink_to(path)
    assert problem_once_installed(source, "-S", PYTHONPATH=str(tools)) == "PyTorch is not installed"


def test_on_another_architecture(source, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.machine = lambda: 'riscv64'\n")
    assert (
        problem_once_installed(source, PYTHONPATH=str(tmp_path)) == "it is for x86-64 and Arm, and this CPU is riscv64"
    )

"""Builds one versioned vLLM installation beside the others, and checks that it can run on this CPU."""

from __future__ import annotations

import json
import platform
import pwd
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import OperatorError
from . import paths
from .diagnosis import diagnose
from .job import Progress
from .requirements import resolver_arguments
from .system import attempt, delete, make_folder, release_page_cache, run, write_text
from .uv import download_environment, ensure_uv

SYSTEM_TCMALLOC = ("usr/lib/*/libtcmalloc_minimal.so.4", "usr/lib64/libtcmalloc_minimal.so.4")
PLUGIN = "cpuserve_restart"
SELF_TEST = """
import importlib.metadata, json, torch
from vllm.platforms import current_platform
version, cpu = importlib.metadata.version("vllm"), current_platform.is_cpu()
if cpu:
    current_platform.import_kernels()
    torch.ops._C.silu_and_mul(torch.empty(1, 32), torch.ones(1, 64))
print("\\nself-test", json.dumps({"version": version, "cpu": cpu}))
"""


def install_runtime(spec: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    folder = paths.RUNTIMES / spec["id"]
    if (folder / paths.COMPLETE).exists():
        return {"changed": False}
    delete(folder)
    make_folder(folder)
    venv = folder / "venv"
    try:
        if spec["source"] == "existing":
            venv.symlink_to(spec["existing_path"])
        else:
            _build(spec, venv, progress)
        preload = preloads(venv, Path("/"))
        env = {"LD_PRELOAD": ":".join(map(str, preload)), **install_plugin(folder / "plugin", spec["plugin"])}
        write_text(folder / "runtime.env", "".join(f"{name}={value}\n" for name, value in env.items()))
        attempt(["restorecon", "-R", paths.OPT])
        progress("checking that vLLM's CPU kernels load")
        version = _self_test(venv, preload, spec["version"])
    except (OperatorError, OSError):
        delete(folder)
        raise
    write_text(folder / paths.COMPLETE, version + "\n")
    lacks_tcmalloc = not any("tcmalloc" in library.name for library in preload)
    notes = ["No tcmalloc was found, and vLLM is slower without it. Install gperftools."] if lacks_tcmalloc else []
    return {"changed": True, "version": version, "notes": notes}


def preloads(venv: Path, root: Path) -> list[Path]:
    """tcmalloc, and Intel's OpenMP where the wheel brought it. Elsewhere vLLM adds PyTorch's own libgomp."""
    bundled = venv.glob("lib*/python3*/site-packages/vllm/libs/libtcmalloc*.so*")
    tcmalloc = sorted(bundled) or sorted(path for pattern in SYSTEM_TCMALLOC for path in root.glob(pattern))
    return [*tcmalloc[:1], *venv.glob("lib/libiomp5.so")]


def install_plugin(folder: Path, source: str) -> dict[str, str]:
    """Beside the environment, which may be the operator's own. Returns the variable by which vLLM finds it."""
    if not source:
        return {}
    write_text(folder / f"{PLUGIN}.py", source)
    write_text(folder / f"{PLUGIN}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n")
    write_text(
        folder / f"{PLUGIN}-1.dist-info/entry_points.txt", f"[vllm.general_plugins]\n{PLUGIN} = {PLUGIN}:register\n"
    )
    return {"PYTHONPATH": str(folder)}


def _build(spec: Mapping[str, Any], venv: Path, progress: Progress) -> None:
    env = download_environment(spec["download_env"])
    wheels = paths.bundle_wheels(spec["id"]) if spec["source"] == "bundle" else None
    python = f"/usr/bin/python{spec['python']}" if spec["own_python"] else spec["python"]
    progress("fetching uv")
    uv = ensure_uv(paths.OPT / "tools", env, python if spec["own_python"] else "/usr/bin/python3", wheels)
    # The cache outlives a failed attempt, so the next one resumes. On this file system uv can link from it.
    cache = paths.OPT / "uv-cache"
    env.update(UV_CACHE_DIR=str(cache), UV_PYTHON_INSTALL_DIR=str(paths.OPT / "pythons"))
    managed = [] if spec["own_python"] else ["--managed-python"]
    run(
        [uv, "venv", "--no-project", *managed, f"--python={python}", venv],
        f"uv cannot get Python {spec['python']}.",
        env,
    )
    progress("installing vLLM and compiling its bytecode")
    with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch:
        if wheels:
            bundled = (str(wheel) for wheel in sorted(wheels.glob("*.whl")) if not wheel.name.startswith("uv-"))
            arguments = ["--offline", "--no-index", "--no-deps", *bundled]
        else:
            requirements, options, index_env = resolver_arguments(spec, platform.machine(), Path(scratch))
            arguments = [f"--requirements={requirements}", *options]
            env = {**index_env, **env}
        run(
            [uv, "pip", "install", f"--python={venv}", "--compile-bytecode", *arguments],
            f"uv could not install vLLM {spec['version']} from the source {spec['source']}; its output follows.",
            env,
        )
    delete(cache)
    if wheels:
        delete(wheels)
    release_page_cache(venv)


def _self_test(venv: Path, preload: list[Path], wanted_version: str) -> str:
    user = pwd.getpwnam(paths.USER)
    status, output = attempt(
        [venv / "bin/python", "-c", SELF_TEST],
        {"HOME": user.pw_dir, "LD_PRELOAD": ":".join(map(str, preload)), "VLLM_NO_USAGE_STATS": "1"},
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=[],
    )
    lines = output.splitlines()
    report = next((json.loads(line.partition(" ")[2]) for line in lines if line.startswith("self-test ")), None)
    if status or not report:
        cause = diagnose([*lines, f"exit code {status}"])[1] if status != 127 else output
        raise OperatorError(f"vLLM is installed, but cannot run as the user {paths.USER}: {cause}.", output=lines[-15:])
    if not report["cpu"]:
        raise OperatorError(f"vLLM {report['version']} is not a CPU build. Use vllm_install_source: release.")
    version = str(report["version"])
    if version.partition("+")[0] != wanted_version:
        raise OperatorError(f"The installed vLLM is {version}, but vllm_version is {wanted_version}. Make them agree.")
    return version

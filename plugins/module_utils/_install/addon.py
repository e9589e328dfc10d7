"""Installs an add-on in a folder of its own, so that the runtime and the services that do not use it stay untouched."""

from __future__ import annotations

import http.client
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.diagnosis import diagnose
from .._base.downloads import Client, without_credentials
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import OUTPUT_LINES, attempt, delete, make_folder, release_page_cache, run, write_text
from .._contracts.install import Addon, AddonOrigin
from .._contracts.results import InstallResult
from .engine_python import environment_of, run_as_service_user
from .model_files import checksum
from .runtime import write_plugin
from .self_test import LIMIT_SECONDS
from .uv import download_environment, ensure_uv

SYSTEM_PYTHON = Path("/usr/bin/python3")


def install_addon(
    addon: Addon, origin: AddonOrigin, download_env: Mapping[str, str], progress: Progress
) -> InstallResult:
    folder = paths.RUNTIMES / addon["id"]
    if (folder / paths.COMPLETE).exists():
        return {"changed": False, "notes": []}
    delete(folder)
    make_folder(folder / "packages")
    try:
        if not addon["runtime"]:
            # With these it has the layout of a runtime, whose place it takes.
            make_folder(folder / "venv/bin")
            (folder / "venv/bin/python").symlink_to(SYSTEM_PYTHON)
            write_text(folder / "runtime.env", "")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            env = download_environment(download_env, Path(scratch))
            progress(f"installing {addon['name']}")
            _add_program(addon, origin, env, folder / "program", Path(scratch))
            _add_packages(addon, origin, env, folder / "packages", Path(scratch))
        write_plugin(folder / "packages", origin["code"])
        attempt(["restorecon", "-R", folder])
        progress(f"checking that {addon['name']} can run")
        _check(addon, origin, folder)
    except (OperatorError, OSError):
        delete(folder)
        raise
    delete(paths.bundle_wheels(addon["id"]))
    release_page_cache(folder)
    write_text(folder / paths.COMPLETE, addon["name"] + "\n")
    return {"changed": True, "notes": []}


def _base(addon: Addon) -> Path:
    return paths.RUNTIMES / (addon["runtime"] or addon["id"])


def _add_program(addon: Addon, origin: AddonOrigin, env: Mapping[str, str], target: Path, scratch: Path) -> None:
    if addon["existing_path"]:
        target.symlink_to(addon["existing_path"])
    if not addon["archive"]:
        return
    url, archive = f"{origin['release_url'].rstrip('/')}/{addon['archive']}", scratch / "archive"
    try:
        with Client(env).get(url) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
    except (OSError, http.client.HTTPException) as error:
        text = without_credentials(f"Cannot download {url}: {error}. ")
        raise OperatorError(f"{text}Check vllm_release_url, and https_proxy in vllm_download_env.") from None
    if origin["release_sha256"] not in (None, found := checksum(archive)):
        raise OperatorError(f"{addon['archive']} has the checksum {found}, which is not vllm_release_sha256.")
    make_folder(target)
    unpack: list[str | Path] = ["tar", "-xzf", archive, "-C", target, "--strip-components=1", "--no-same-owner"]
    run(unpack, f"{addon['archive']} is not a whole archive. Run again.")


def _add_packages(addon: Addon, origin: AddonOrigin, env: dict[str, str], target: Path, scratch: Path) -> None:
    if not origin["requirements"]:
        return
    wheels = paths.bundle_wheels(addon["id"]) if addon["bundled_in"] else None
    source = ["--offline", "--no-index", f"--find-links={wheels}"] if wheels else []
    command: list[str | Path] = [ensure_uv(paths.TOOLS, env, str(SYSTEM_PYTHON)), "pip", "install", "--no-deps"]
    command += [f"--python={_base(addon)}/venv/bin/python", f"--target={target}", "--compile-bytecode"]
    run(
        [*command, "--only-binary=:all:", *source, *origin["requirements"]],
        f"uv could not install {addon['name']}; its output follows.",
        {**env, "UV_CACHE_DIR": str(scratch / "cache")},
    )


def _check(addon: Addon, origin: AddonOrigin, folder: Path) -> None:
    env = environment_of(_base(addon))
    env["PYTHONPATH"] = ":".join(filter(None, [str(folder / "packages"), env.get("PYTHONPATH")]))
    status, lines = run_as_service_user(_base(addon) / "venv", env, origin["check"], LIMIT_SECONDS)
    if status:
        cause = diagnose([f"exit code {status}", *reversed(lines)], origin["logs"])[1]
        raise OperatorError(
            f"{addon['name']} is installed, but cannot run as the user {paths.USER}: {cause}. No service was touched.",
            output=lines[-OUTPUT_LINES:],
        )

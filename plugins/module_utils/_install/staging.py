"""Makes what a host lacks of an installation, and keeps it only once it has passed its self-test."""

from __future__ import annotations

import hashlib
import http.client
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.downloads import environment
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import OUTPUT_LINES, attempt, delete, make_folder, release_page_cache, to_json, write_text
from .._contracts.install import Installation, Origin, Overlay
from .._contracts.results import InstallResult
from .contents.listing import CONTENTS, Tree
from .engine_python import Python
from .image import LAUNCHER
from .kinds import is_whole, packages_of, python_of, runtime_of, uninstall
from .requirements import find_release_wheel, release_file, this_host
from .runtime import CHECKSUM, ENVIRONMENT, Order
from .self_test import LIMIT_SECONDS, self_test
from .uv import download_environment


def missing_folders(wanted: Installation) -> list[Path]:
    return [path for path in (paths.RUNTIMES / wanted["runtime"], packages_of(wanted).parent) if not is_whole(path)]


def install(wanted: Installation, origin: Origin, download_env: Mapping[str, str], progress: Progress) -> InstallResult:
    missing = missing_folders(wanted)
    if not missing:
        return {"changed": False, "notes": []}
    try:
        for folder in missing:
            uninstall(folder)
            make_folder(folder)
        with tempfile.TemporaryDirectory(dir=paths.OPT) as scratch:
            env = download_environment(download_env, Path(scratch))
            notes = _fill(missing, Order(wanted, origin, env, Path(scratch), progress))
    except (OperatorError, OSError):
        for folder in missing:
            uninstall(folder)
        raise
    for folder in missing:
        delete(paths.uploads(folder.name))
        write_text(folder / paths.COMPLETE, wanted["title"] + "\n")
    return {"changed": True, "notes": notes}


def release_checksum(wanted: Installation, origin: Origin, download_env: Mapping[str, str]) -> str:
    """Of the wheel or archive as it is served now. Nothing of it is kept or run."""
    env, digest = environment(download_env), hashlib.sha256()
    url = f"{origin['release_url'].rstrip('/')}/{wanted['archive']}"
    if origin["wheel"]:
        url = find_release_wheel(origin["wheel"], origin["release_url"], this_host(), env)
    with release_file(url, env) as response:
        while chunk := response.read(1 << 20):
            digest.update(chunk)
        # http.client ends a download that breaks off as if it were whole.
        if getattr(response, "length", 0):
            raise http.client.IncompleteRead(b"")
    return digest.hexdigest()


def _fill(missing: list[Path], order: Order) -> list[str]:
    wanted, overlay = order.wanted, order.origin["overlay"]
    runtime, packages, notes = runtime_of(wanted), packages_of(wanted), []
    if runtime.folder in missing:
        env = runtime.stage(order)
        write_text(runtime.folder / ENVIRONMENT, "".join(f"{name}={value}\n" for name, value in env.items()))
        if wanted["release"]:
            write_text(runtime.folder / CHECKSUM, f"{order.origin['release_sha256']} {wanted['release']}\n")
        if "tcmalloc" not in env.get("LD_PRELOAD", "tcmalloc"):
            notes.append(f"No tcmalloc was found, and {wanted['title']} is slower without it. Install gperftools.")
    python = python_of(wanted)
    if packages.parent in missing:
        order.progress(f"adding {overlay['title']}")
        make_folder(packages)
        if python.starts_as_root:
            write_text(packages.parent / LAUNCHER, order.origin["launcher"])
        runtime.add_packages(order, python, packages)
        add_code(overlay, python, packages)
        release_page_cache(packages)
    attempt(["restorecon", "-R", *missing, paths.OPT / "pythons"])
    order.progress(f"checking that {wanted['title']} can serve")
    notes += self_test(python, order.origin, wanted["title"])
    order.progress("recording the checksums of what was installed")
    # Only of what was made now, or a new overlay would make a change by hand to its runtime look installed.
    if runtime.folder in missing:
        with runtime.mounted() as mounted:
            write_text(runtime.folder / CONTENTS, to_json(Tree(runtime.folder, mounted).contents(runtime.image_id())))
    if packages.parent in missing:
        write_text(packages.parent / CONTENTS, to_json(Tree(packages.parent, {}).contents(None)))
    return notes


def add_code(overlay: Overlay, python: Python, target: Path) -> None:
    """The engines' user builds it, and root keeps a copy that this user cannot change."""
    if overlay["builder"] is None:
        _write_files(target, overlay["code"])
        return
    with python.home() as home:
        _write_files(home / "source", overlay["code"])
        if python.user:
            for path in (home / "source", *(home / "source").rglob("*")):
                shutil.chown(path, python.user.pw_uid)
        status, lines = python.run_in(home, [f"source/{overlay['builder']}", "built"], LIMIT_SECONDS)
        if status:
            text = f"{overlay['title']} could not be built: {(lines or [f'exit code {status}'])[-1].rstrip('.')}."
            raise OperatorError(f"{text} No service was touched.", output=lines[-OUTPUT_LINES:])
        shutil.copytree(home / "built", target, symlinks=True, dirs_exist_ok=True)


def _write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        write_text(folder / name, text)

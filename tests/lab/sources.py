"""vLLM's own source archives, pinned by hash and unpacked under .build/."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._base.downloads import Client
from ansible_collections.cpuserve.llm.plugins.module_utils._install.model_files import checksum
from ansible_collections.cpuserve.llm.plugins.module_utils._install.uv import download_environment
from lab import BUILD, locked

SOURCE_SHA256 = {
    "0.32.0": "d2c957d5eee3d0985012151315ddc62cbe0cd368fc96a5fc3510438d9dddf2ad",
    "0.33.0": "f4c33c2503d52bb411146afa9618a4f48bed68912f617e6803ac8d76e4c74112",
    "0.35.0": "758a8282ddf63ef398bed8a94f4721f7030c97b87a9224ff3fae7039d83a538a",
    "0.36.0": "bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a",
}


@locked("sources")
def source_tree(version):
    tree = BUILD / "sources" / f"vllm-{version}"
    if not tree.exists():
        print(f"Fetching the source of vLLM {version}.", flush=True)
        tree.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
            with tarfile.open(_download(version, Path(scratch))) as archive:
                archive.extractall(scratch, filter="data")
            Path(scratch, tree.name).rename(tree)
    return tree


def requirements(tree, file="cpu.txt"):
    """What the official CPU wheel declares, which its setup.py reads from the same files."""
    found = []
    for line in (tree / "requirements" / file).read_text().splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if line.startswith("-r "):
            found += requirements(tree, line.split()[1])
        elif line and not line.startswith("--"):
            found.append(line)
    return found


def _download(version, folder):
    """pip would build the archive to learn its name. A lock file gives its address without that."""
    lock, target = folder / "pylock.toml", folder / "source.tar.gz"
    resolve = ["uv", "pip", "compile", "--quiet", "--system-certs", "--no-deps", "-", f"--output-file={lock}"]
    env = download_environment({}, folder)
    subprocess.run(resolve, input=f"vllm=={version}", text=True, check=True, env=os.environ | env)
    url = tomllib.loads(lock.read_text())["packages"][0]["sdist"]["url"]
    with Client(env).get(url) as response, target.open("wb") as file:
        shutil.copyfileobj(response, file)
    if checksum(target) != SOURCE_SHA256[version]:
        sys.exit(f"The source archive of vLLM {version} does not have the pinned checksum.")
    return target

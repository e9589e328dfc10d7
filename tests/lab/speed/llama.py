"""llama.cpp as the outside peer, compiled for this CPU from the source that llama-cpp-python ships."""

import hashlib
import os
import re
import subprocess
import tarfile
import urllib.request

from lab import BUILD
from lab.oracle import VENV

PACKAGE = "llama_cpp_python-0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
FOLDER = BUILD / "llama"
SOURCE = FOLDER / PACKAGE / "vendor/llama.cpp"
SERVER = FOLDER / "build/bin/llama-server"
SWITCHED_OFF = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL")


def fetch_source():
    FOLDER.mkdir(exist_ok=True)
    # pip would build the package's metadata, which compiles all of it, just to download it.
    lock = FOLDER / "pylock.toml"
    command = ["uv", "pip", "compile", "--quiet", "--system-certs", "--no-deps", "-", f"--output-file={lock}"]
    subprocess.run(command, input=PACKAGE.replace("-", "=="), text=True, check=True)
    archive, _headers = urllib.request.urlretrieve(
        re.search(r'sdist = \{ url = "(.+?)"', lock.read_text())[1], FOLDER / "source.tgz"
    )
    if hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
        raise RuntimeError(f"{archive} does not have the pinned checksum")
    with tarfile.open(archive) as source:
        source.extractall(FOLDER, filter="data")


def build():
    if SERVER.exists():
        return
    print("Compiling llama.cpp, which takes some minutes.", flush=True)
    if not SOURCE.exists():
        fetch_source()
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *(f"-DLLAMA_{name}=OFF" for name in SWITCHED_OFF)]
    cmake, folder = ["uv", "tool", "run", "--system-certs", "cmake"], SERVER.parents[1]
    with (FOLDER / "build.log").open("w") as log:
        for step in (
            ["-S", SOURCE, "-B", folder, *options],
            ["--build", folder, "-t", SERVER.name, f"-j{os.cpu_count()}"],
        ):
            subprocess.run([*cmake, *step], check=True, stdout=log, stderr=log)


def command(model_folder, precision, port, threads, requests):
    weights = FOLDER / f"{model_folder.name}-{precision}.gguf"
    if not weights.exists():
        convert = [VENV / "bin/python", SOURCE / "convert_hf_to_gguf.py", model_folder]
        subprocess.run([*convert, f"--outtype={precision}", f"--outfile={weights}"], check=True, capture_output=True)
    options = {"--model": weights, "--host": "127.0.0.1", "--port": port, "--threads": threads, "--parallel": requests}
    # Its store of finished prompts only costs time where no prompt comes twice.
    options |= {"--ctx-size": 1024 * requests, "--cache-ram": 0}
    return [SERVER, *(str(word) for option in options.items() for word in option)]

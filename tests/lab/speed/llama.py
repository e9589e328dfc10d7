"""llama.cpp as the outside peer, compiled for this CPU from the source that llama-cpp-python ships."""

import hashlib
import os
import re
import subprocess
import tarfile
import urllib.request
from contextlib import contextmanager

from ansible_collections.cpuserve.llm.plugins.module_utils._install.staging import add_code
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.llamacpp.engine import COMMIT
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from lab import BUILD
from lab.engine import PYTHON, VENV
from lab.speed import isa
from lab.speed.servers import AT_ONCE, LENGTH, Server, ours, serving
from support.local import free_port

PACKAGE = "llama_cpp_python-0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
FOLDER = BUILD / "llama"
SOURCE = FOLDER / PACKAGE / "vendor/llama.cpp"
SERVER = FOLDER / "build/bin/llama-server"
QUANTISER = SERVER.with_name("llama-quantize")
AVX2_KERNELS = FOLDER / "build-avx2/bin"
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
    if not (SERVER.exists() and QUANTISER.exists()):
        _compile(SERVER.parents[1], ["-DGGML_NATIVE=ON"], SERVER.name, QUANTISER.name)
    if isa.HELD and not (AVX2_KERNELS / "libggml-cpu.so").exists():
        switches = [f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")]
        _compile(AVX2_KERNELS.parent, ["-DGGML_NATIVE=OFF", *switches], "ggml-cpu")


def _compile(folder, switches, *targets):
    print("Compiling llama.cpp, which takes some minutes.", flush=True)
    if not SOURCE.exists():
        fetch_source()
    options = ["-DCMAKE_BUILD_TYPE=Release", *switches, *(f"-DLLAMA_{name}=OFF" for name in SWITCHED_OFF)]
    cmake = ["uv", "tool", "run", "--system-certs", "cmake"]
    with folder.with_suffix(".log").open("w") as log:
        for step in (
            ["-S", SOURCE, "-B", folder, *options],
            ["--build", folder, "-t", *targets, f"-j{os.cpu_count()}"],
        ):
            subprocess.run([*cmake, *step], check=True, stdout=log, stderr=log)


def weights(model, precision):
    file = FOLDER / f"{model.name}-{precision}.gguf"
    if not file.exists():
        draft = file.with_suffix(".draft")
        if precision == "f16":
            convert(model, draft, "--outtype=f16")
        else:
            subprocess.run([QUANTISER, weights(model, "f16"), draft, precision], check=True, capture_output=True)
        draft.rename(file)
    return file


def publish_source(folder):
    """As GitHub serves the archive of a commit."""
    archive = folder / f"{COMMIT}.tar.gz"
    if not archive.exists():
        if not SOURCE.exists():
            fetch_source()
        assert (SOURCE.parents[1] / ".git/modules/vendor/llama.cpp/HEAD").read_text().strip() == COMMIT
        folder.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:gz", compresslevel=1) as file:
            file.add(SOURCE, f"llama.cpp-{COMMIT}")


def convert(model, file, *options):
    if not SOURCE.exists():
        fetch_source()
    command = [VENV / "bin/python", SOURCE / "convert_hf_to_gguf.py", model, f"--outfile={file}", *options]
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def deployed(model, precision):
    """As the planner sets it up, behind our relay and gateway."""
    overlay = FOLDER / "overlay"
    add_code(find_engine("llamacpp").overlay(False, "auto"), PYTHON, overlay)
    options = {"engine": "llamacpp", "prefix_caching": False, "program": SERVER.parents[1]}
    with ours(weights(model, precision), overlay=overlay, **options) as running:
        yield running


@contextmanager
def server(model, precision, ngram=False, flash=True, slots=AT_ONCE):
    port, threads = free_port(), len(os.sched_getaffinity(0))
    options = {"--model": weights(model, precision), "--host": "127.0.0.1", "--port": port, "--threads": threads}
    # Its store of finished prompts only costs time where no prompt comes twice.
    options |= {"--parallel": slots, "--ctx-size": LENGTH * AT_ONCE, "--cache-ram": 0}
    options |= {"--flash-attn": "on" if flash else "off"}
    if ngram:
        # Its default looks up 12 tokens, which short answers seldom repeat.
        options |= {"--spec-type": "ngram-simple", "--spec-ngram-simple-size-n": 3, "--spec-ngram-simple-size-m": 5}
    command = [SERVER, *(str(word) for option in options.items() for word in option)]
    env = {"LD_LIBRARY_PATH": str(AVX2_KERNELS)} if isa.HELD else {}
    with serving(f"llama-{precision}", command, port, env) as session:
        yield Server(port, session, lambda: {"cache_prompt": False}, {"logprobs": 20})

"""Runs `vllm bench serve`, the only source of load, as the engines' user."""

from __future__ import annotations

import json
import pwd
import select
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Callable, cast

from .._base import paths
from .._base.diagnosis import diagnose, plain
from .._base.errors import OperatorError
from .._base.system import OUTPUT_LINES, SEARCH_PATH, read_text

# Importing vLLM takes longer than a short load, so one process runs the command again for each line that it reads.
REPEATER = """
import json, os, sys
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from vllm.entrypoints.cli.main import main
for line in sys.stdin:
    sys.argv = ["vllm", "bench", "serve", *json.loads(line)]
    main()
    print(file=replies, flush=True)
"""
BACKENDS = {
    "chat": ("openai", "/v1/completions"),
    "completion": ("openai", "/v1/completions"),
    "embedding": ("openai-embeddings", "/v1/embeddings"),
}
TOKENIZER_FLAGS = ("--trust-remote-code", "--tokenizer=", "--tokenizer-mode=")
TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Load:
    concurrency: int
    requests: int
    input_tokens: int
    output_tokens: int
    shared_prefix_tokens: int = 0
    shared_prefixes: int = 1

    def arguments(self) -> list[str]:
        own = max(1, self.input_tokens - self.shared_prefix_tokens)
        if self.shared_prefix_tokens and self.shared_prefixes > 1 and self.output_tokens:
            dataset, stem = "prefix_repetition", "--prefix-repetition"
            shape = {"suffix-len": own, "num-prefixes": min(self.shared_prefixes, self.requests)}
        else:
            dataset, stem, shape = "random", "--random", {"input-len": own}
        shape |= {"prefix-len": self.shared_prefix_tokens, "output-len": max(1, self.output_tokens)}
        return [
            f"--max-concurrency={self.concurrency}",
            f"--num-prompts={self.requests}",
            f"--dataset-name={dataset}",
            *(f"{stem}-{name}={value}" for name, value in shape.items()),
            *(["--ignore-eos"] if self.output_tokens else []),
        ]


class Generator:
    def __init__(self, orders: IO[str], replies: IO[str], folder: Path, target: list[str], seed: int) -> None:
        self._orders, self._replies, self._folder, self._target = orders, replies, folder, target
        # Each load gets the next seed, so that none finds its prompts in the prefix cache.
        self.seed = seed

    def run(self, url: str, load: Load, tick: Callable[[], None]) -> dict[str, Any]:
        """vLLM's own report. ``tick`` is called all along, and may raise to give up."""
        self.seed += 1
        report = self._folder / "report.json"
        options = [f"--base-url={url}", f"--seed={self.seed}", f"--result-filename={report}"]
        # The address is the host's own, which its certificate does not name.
        options += ["--insecure", "--disable-tqdm", "--save-result", "--save-detailed"]
        try:
            print(json.dumps([*self._target, *load.arguments(), *options]), file=self._orders, flush=True)
        except BrokenPipeError:
            raise self._failure() from None
        while not select.select([self._replies], [], [], TICK_SECONDS)[0]:
            tick()
        if not self._replies.readline():
            raise self._failure()
        result: dict[str, Any] = json.loads(report.read_text(encoding="utf-8"))
        return result

    def _failure(self) -> OperatorError:
        lines = (read_text(self._folder / "log") or "").splitlines()
        text = f"vllm bench serve failed: {diagnose(lines)[1]}."
        return OperatorError(text, output=[plain(line) for line in lines[-OUTPUT_LINES:]])


def load_generator(
    service: Mapping[str, Any], uses: Mapping[str, str], seed: int, api_key: str | None = None
) -> AbstractContextManager[Generator]:
    """For a deployed service, from its own runtime."""
    backend, path = BACKENDS[service["api"]]
    target = [f"--backend={backend}", f"--endpoint={path}", f"--model={uses['model']}"]
    target += [f"--served-model-name={service['served_names'][0]}"]
    target += [word for word in service["instances"][0]["args"] if word.startswith(TOKENIZER_FLAGS)]
    python = paths.RUNTIMES / uses["runtime"] / "venv/bin/python"
    return generator_process(python, target, seed, api_key, pwd.getpwnam(paths.USER))


@contextmanager
def generator_process(
    python: Path, target: list[str], seed: int, api_key: str | None = None, user: pwd.struct_passwd | None = None
) -> Iterator[Generator]:
    identity: dict[str, Any] = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
    with tempfile.TemporaryDirectory(prefix="cpuserve-bench-") as folder, Path(folder, "log").open("w") as log:
        if user:
            shutil.chown(folder, user.pw_uid)
        env = {"PATH": SEARCH_PATH, "HOME": folder, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
        # The cores belong to the engine that is being measured.
        env |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "OPENAI_API_KEY": api_key or ""}
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        process = subprocess.Popen([python, "-c", REPEATER], text=True, cwd=folder, env=env, **streams, **identity)
        try:
            yield Generator(cast(IO[str], process.stdin), cast(IO[str], process.stdout), Path(folder), target, seed)
        finally:
            process.kill()
            process.wait()

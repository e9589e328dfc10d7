"""Starts OpenVINO Model Server behind our relay, with a limit on each request's tokens. Managed by cpuserve.llm.

The server has no flag for that limit, but reads one from the model's config.json. So it is shown a folder of links
to the model's files, with a config.json of its own.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from cpuserve_relay import start_relay

PROGRAM = Path(os.environ["CPUSERVE_PROGRAM"])
PORT_FLAG = "--rest_port="


def show(model: Path, view: Path, length: int) -> None:
    view.mkdir()
    for path in model.iterdir():
        # A graph.pbtxt holds settings from an earlier use of the folder.
        if path.name not in ("config.json", "graph.pbtxt"):
            (view / path.name).symlink_to(path)
    config = json.loads((model / "config.json").read_bytes())
    (view / "config.json").write_text(json.dumps(config | {"max_position_embeddings": length}))


def become_the_server(*arguments: str) -> None:
    own = {"LD_LIBRARY_PATH": PROGRAM / "lib", "PYTHONPATH": PROGRAM / "lib/python"}
    paths = {name: ":".join(filter(None, [str(folder), os.environ.get(name)])) for name, folder in own.items()}
    os.execve(PROGRAM / "bin/ovms", ["ovms", *arguments], {**os.environ, **paths})


def main(model: str, view: str, length: str, *arguments: str) -> None:
    show(Path(model), Path(view), int(length.partition("=")[2]))
    planned = next(word for word in arguments if word.startswith(PORT_FLAG))
    own = PORT_FLAG + str(start_relay(int(planned.removeprefix(PORT_FLAG)), "API_KEY"))
    become_the_server(f"--model_path={view}", *(own if word == planned else word for word in arguments))


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        become_the_server("--version")
    main(*sys.argv[1:])

"""Starts llama-server behind our relay. This file runs on hosts, in the overlay. Managed by cpuserve.llm."""

from __future__ import annotations

import os
import sys

# With the first two, a client could reach the prompt that another team has left in a slot. The last is an alias of n.
DROPPED = ("cache_prompt", "id_slot", "n_cmpl")


def become_the_server(words: list[str]) -> None:
    # The maker's image has the program and its libraries in one folder, which no search path names.
    folder = f"{os.environ['CPUSERVE_PROGRAM']}/bin" if "CPUSERVE_PROGRAM" in os.environ else "/app"
    libraries = ":".join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
    # It takes a flag's value only as the next word.
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    os.execve(f"{folder}/llama-server", ["llama-server", *split], {**os.environ, "LD_LIBRARY_PATH": libraries})


def main(model_folder: str, file: str, port: str, *words: str) -> None:
    from cpuserve_relay import start_relay

    own_port = start_relay(int(port.partition("=")[2]), "LLAMA_API_KEY", DROPPED)
    become_the_server([f"--model={model_folder}/{file.partition('=')[2]}", f"--port={own_port}", *words])


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        become_the_server(["--version"])
    main(*sys.argv[1:])

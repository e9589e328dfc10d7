"""Sets up the folder and the shell of the tutorial's reader, with a container standing for their host."""

import os
import shlex
import shutil
import sys

import yaml

from lab import BUILD, ROOT, release
from lab.containers import KEY
from support.operator import UNCHECKED
from support.tutorial import Terminal

HOST = "llm-1.example.com"
# The bench has values for these, but the page's own must count.
FROM_THE_PAGE = ("vllm_model", "vllm_kv_cache_space")


def readers_terminal(bench, scratch):
    """It has Python and a copy of the repository, and no Ansible yet."""
    copy_repository(scratch / "cpuserve-llm")
    write_host_vars(bench, scratch / "host_vars")
    write_ssh(bench, scratch / "bin")
    inherited = [folder for folder in os.environ["PATH"].split(":") if not folder.startswith(str(BUILD))]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "PYTHONPATH"))}
    environment |= {
        "PATH": ":".join([str(scratch / "bin"), f"{sys.base_prefix}/bin", *inherited]),
        "ANSIBLE_HOME": str(scratch / ".ansible"),
        "ANSIBLE_NOCOLOR": "1",
    }
    return Terminal(scratch, environment)


def copy_repository(target):
    for name in release.succeed("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def write_host_vars(bench, folder):
    """The container's address and the mirror go here, so that the inventory stays as the reader types it."""
    lab = yaml.safe_load(bench.inventory.read_text())["all"]
    sources = {name: value for name, value in lab["children"]["vllm"]["vars"].items() if name not in FROM_THE_PAGE}
    folder.mkdir()
    (folder / f"{HOST}.yml").write_text(yaml.safe_dump(lab["vars"] | lab["hosts"][bench.name] | sources))


def write_ssh(bench, folder):
    """An ssh that reaches the container, whichever host it is asked for."""
    login = f"-o HostName=127.0.0.1 -o Port={bench.containers[0].ssh_port} -o User=ops -i {shlex.quote(str(KEY))}"
    folder.mkdir()
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} {login} {UNCHECKED} "$@"\n')
    (folder / "ssh").chmod(0o755)

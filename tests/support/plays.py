"""Plays under real Ansible, on an inventory whose hosts are all this machine. They must not change it."""

import json
import os
import subprocess
import sys

from lab import BUILD

ROLES = BUILD / "collections/ansible_collections/cpuserve/llm/roles"
INVENTORY = "[vllm]\na\nb\n[vllm_gateway]\ngate\n[all:vars]\nansible_connection=local\n"


def run_plays(folder, *plays, options=()):
    """The exit status and the output."""
    (folder / "hosts").write_text(INVENTORY)
    (folder / "site.yml").write_text(
        json.dumps([{"gather_facts": False, **play} if "hosts" in play else play for play in plays])
    )
    env = os.environ | {
        "ANSIBLE_COLLECTIONS_PATH": str(BUILD / "collections"),
        "ANSIBLE_REMOTE_TEMP": str(folder / "remote"),
        "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
    }
    command = ["ansible-playbook", "-i", "hosts", "site.yml", *options]
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr

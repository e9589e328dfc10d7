"""The README's commands, typed on a bare Debian machine that is both the controller and the host of real vLLM."""

import re
import shlex
import shutil

import pytest
import yaml

from lab import ROOT, release
from lab.benches import TRUST, Bench
from lab.containers import AUTHORITIES, KEY, Container, podman
from support.operator import UNCHECKED
from support.tutorial import steps
from support.tutorial_bench import FROM_THE_PAGE, copy_repository

README = (ROOT / "README.md").read_text()
INVENTORY, *COMMANDS = steps(README)
(FROM_GIT,) = (command.text for command in COMMANDS if command.text.startswith("ansible-galaxy"))
(FROM_TARBALL,) = re.findall(r"`(ansible-galaxy collection install \S+\.tar\.gz)`", README)
HOME = "/home/ops"
# Both serve on the README's port, so they run in turn.
BENCHES = {
    12: Bench("readme-12", [Container("reader-12", "8g", 12, ssh_port=22241)], 18041),
    13: Bench("readme-13", [Container("reader-13", "8g", 13, ssh_port=22242)], 18042),
}


@pytest.fixture
def bench(debian):
    with BENCHES[debian].running():
        yield BENCHES[debian]


def furnish(bench, folder):
    """Gives the reader a clone, a tarball and the README's inventory. Beside that go the bench's mirrors, alone."""
    clone = folder / "cpuserve-llm"
    copy_repository(clone)
    author = ("-c", "user.name=lab", "-c", "user.email=lab@example.com")
    for words in (["init"], ["add", "--all"], [*author, "commit", "--message=Release"]):
        release.succeed("git", *words, cwd=clone)
    shutil.copy(release.tarball(), folder)
    (folder / INVENTORY.name).write_text(INVENTORY.text)
    variables = yaml.safe_load(bench.inventory.read_text())["all"]["children"]["vllm"]["vars"]
    mirrors = {name: value for name, value in variables.items() if name not in FROM_THE_PAGE}
    (folder / "host_vars").mkdir()
    (folder / "host_vars/localhost.yml").write_text(yaml.safe_dump(mirrors))
    machine = bench.containers[0].podman_name
    podman("cp", f"{folder}/.", f"{machine}:{HOME}")
    podman("exec", machine, "chown", "--recursive", "ops:", HOME)
    return mirrors["vllm_download_env"] | TRUST | {"PIP_CERT": str(AUTHORITIES)}


def log_in_and_type(bench, environment, commands):
    """In one shell, which stops at the first command that fails."""
    script = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    script += [f"{{ {command}\n}} || exit" for command in commands]
    login = ("-F", "/dev/null", "-i", KEY, "-p", bench.containers[0].ssh_port, *UNCHECKED.split(), "ops@127.0.0.1")
    done = release.run("ssh", *login, f"bash -c {shlex.quote(chr(10).join(script))}", timeout=3600)
    with (bench.folder / "transcript.txt").open("a") as transcript:
        transcript.write(done.stdout)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.mark.parametrize(
    ("debian", "routes"), [(12, (FROM_GIT, FROM_TARBALL)), (13, (FROM_TARBALL, FROM_GIT))], ids=["12", "13"]
)
def test_the_commands_get_an_answer_and_the_other_route_deploys_the_same(bench, routes, tmp_path):
    environment = furnish(bench, tmp_path)
    changes = []
    for route in routes:
        typed = [route if command.text == FROM_GIT else command.text for command in COMMANDS]
        output = log_in_and_type(bench, environment, ["rm -rf .ansible/collections", *typed])
        assert "was installed successfully" in output
        assert re.search(r'"content": ?"[^"]*Rome', output), output[-2000:]
        changes.append(int(re.search(r"^localhost +: ok=\d+ +changed=(\d+)", output, re.M)[1]))
    assert changes[0] > 0
    assert changes[1] == 0

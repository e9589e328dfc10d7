"""What an operator does with a bench: runs playbooks, and looks at hosts."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import testinfra
import yaml

from lab import BUILD
from lab.containers import KEY, podman
from support.local import running

UNIT = "cpuserve-vllm-default-0.service"
UNCHECKED = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"


@dataclass
class Run:
    status: int
    output: str

    @property
    def changed(self):
        """Host -> its number of changed tasks."""
        return {host: int(count) for host, count in re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", self.output, re.M)}


class Operator:
    def __init__(self, bench, environment=None):
        bench.containers[0].require_local()
        self.bench = bench
        self.environment = environment or {}
        self.inventory = bench.inventory
        self.ca = str(bench.folder / "ca.pem")

    def url(self, name):
        return f"https://{self.bench.container(name).address}:8000"

    def host(self, name):
        container = self.bench.container(name)
        return _connection(container.address or "127.0.0.1", container.ssh_port)

    @contextmanager
    def playing(self, playbook, *options, **variables):
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({"vllm_report_dir": str(self.bench.folder), **variables}, file)
            file.flush()
            command = [
                "ansible-playbook",
                "-i",
                self.inventory,
                playbook if isinstance(playbook, Path) else f"cpuserve.llm.{playbook}",
                "-e",
                f"@{file.name}",
            ]
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with running([*command, *options], env=os.environ | self.environment, text=True, **streams) as process:
                yield process

    @contextmanager
    def edited_inventory(self):
        """Yields the inventory's text as data. What the block makes of it is what later runs are given."""
        inventory = yaml.safe_load(self.inventory.read_text())
        yield inventory["all"]
        self.inventory = self.bench.folder / "edited.yml"
        self.inventory.write_text(yaml.safe_dump(inventory))

    def attempt(self, playbook, *options, **variables):
        with self.playing(playbook, *options, **variables) as process:
            output = re.sub(r"\x1b\[[\d;]*m", "", process.communicate()[0])
        return Run(process.returncode, output)

    def play(self, playbook, *options, **variables):
        run = self.attempt(playbook, *options, **variables)
        assert run.status == 0, run.output[-6000:]
        return run

    def fail(self, words, playbook, *options, **variables):
        run = self.attempt(playbook, *options, **variables)
        assert run.status != 0, run.output[-6000:]
        assert re.search(words, run.output), run.output[-6000:]
        assert "Traceback" not in "".join(re.findall(r"^(?:fatal|\[ERROR\]).{0,200}", run.output, re.M))
        return run

    def report(self, name):
        return json.loads((self.bench.folder / name).read_text())

    def plan_on(self, name):
        return json.loads(self.host(name).file("/etc/cpuserve/current/record.json").content)["plan"]

    def instances(self, name):
        return [instance for service in self.plan_on(name)["services"].values() for instance in service["instances"]]

    def starts(self, *names):
        """Names each engine's run, so that two readings are equal only if nothing restarted."""
        command = "systemctl show --property=InvocationID --value 'cpuserve-vllm-*'"
        return {name: sorted(self.host(name).check_output(command).split()) for name in names}

    def processes(self, name, unit=UNIT):
        """By their cgroup, which those in a container share with the unit."""
        found = self.host(name).check_output("sh -c %s", f"grep -ls '/{unit}$' /proc/[0-9]*/cgroup || true")
        return re.findall(r"\d+", found)

    def worker(self, name, unit=UNIT):
        # The engine core computes by itself unless it has started workers.
        named = self.host(name).check_output("pgrep VLLM::").split()
        return max(set(named) & set(self.processes(name, unit)), key=int)

    def upload(self, name, path, target):
        host = self.host(name)
        host.check_output("mkdir -p %s", str(Path(target).parent))
        podman("cp", str(path), f"{self.bench.container(name).podman_name}:{target}")
        host.check_output("chmod -R a+rX %s", str(Path(target).parent))

    def ask_haproxy(self, name, command, gateway="gateway"):
        script = "import socket,sys; s=socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        script += "s.sendall(sys.argv[2].encode() + b'\\n'); print(s.makefile().read())"
        return self.host(name).check_output(
            "python3 -c %s %s %s", script, f"/run/cpuserve-{gateway}/admin.sock", command
        )

    def holders(self):
        """The fleet gateways that have the floating address."""
        gates = (self.bench.containers[0], self.bench.containers[-1])
        shown = {gate.name: podman("exec", gate.podman_name, "ip", "address", check=False).stdout for gate in gates}
        return [name for name, text in shown.items() if f" {self.bench.floating_address}/" in text]

    def rotation(self, name, gateway="gateway"):
        """Server -> its status in HAProxy."""
        rows = self.ask_haproxy(name, "show stat -1 4 -1", gateway).split("\n")
        return {
            row[1]: row[17]
            for row in (line.split(",") for line in rows[1:] if line)
            if row[0] not in ("large", "successor")
        }

    def listeners(self, name):
        """The addresses and ports of the engines' user."""
        host = self.host(name)
        rows = map(str.split, host.check_output("ss -Hlntue").splitlines())
        return {row[4] for row in rows if f"uid:{host.user('cpuserve').uid}" in row}

    def footprint(self, name):
        """Everything on the host that a deployment could add or touch. The counts of requests change by themselves."""
        command = "find /etc /opt /usr/local /var/lib /var/cache -xdev -type f -printf '%p %T@\\n'"
        # The last are SGLang's metrics.
        busy = "^/var/lib/(systemd|cpuserve/(usage|refusals))/|^/var/cache/cpuserve/sglang-[^/]*/tmp[^/]*/[^/]*[.]db "
        return set(self.host(name).check_output(f"{command} | grep -Ev '{busy}'").splitlines())

    @contextmanager
    def changing_nothing(self, *names):
        before = {name: self.footprint(name) for name in names}
        yield
        changes = [f"{name}: {line}" for name in names for line in sorted(self.footprint(name) ^ before[name])]
        assert not changes, "\n".join(changes[:20])

    def routes(self):
        """The hosts that the bench's fleet gateway has loaded."""
        return sorted(self.rotation(self.bench.containers[0].name, "fleet-gateway"))


def edited_collection(folder, path, edit):
    """The environment in which playbooks run from a copy of the collection, with that file's text changed."""
    copy = folder / "ansible_collections/cpuserve/llm"
    shutil.copytree(BUILD / "collections/ansible_collections/cpuserve/llm", copy)
    (copy / path).write_text(edit((copy / path).read_text()))
    return {"ANSIBLE_COLLECTIONS_PATH": str(folder)}


@cache
def _connection(address, port):
    return testinfra.get_host(
        f"ssh://ops@{address}:{port}", ssh_identity_file=str(KEY), ssh_extra_args=UNCHECKED, sudo=True
    )

"""Restarts a replica that has hung. Managed by cpuserve.llm; the next deploy undoes any edit.

An engine's health URL goes on answering while the process that computes is frozen, and a busy replica can be silent
for minutes. What tells the two apart is the CPU: with a request waiting, a busy engine computes and a hung one does
not. One that hangs in a busy loop is told by a silence longer than the plan's longest prompt could take.

On the host, it has only upgrade.py beside it. What it knows of the engine comes from the interface in the stored plan.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.interface import Interface
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.plan import Instance
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.record import StatesFile
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.upgrade import upgrade_record
else:
    from upgrade import upgrade_record

ETC = Path("/etc/cpuserve")
INCIDENTS = Path("/var/log/cpuserve")
INTERVAL_SECONDS = 20
PATIENCE_SECONDS = 30
IDLE_CPU_SHARE = 0.02
MOST_RESTARTS_AN_HOUR = 3
INCIDENTS_KEPT = 20


def command(*words: str) -> str:
    return subprocess.run(words, capture_output=True, text=True, errors="replace", check=False).stdout


class Replica:
    def __init__(self, instance: Instance, interface: Interface, model: str) -> None:
        self.name, self.port = instance["name"], instance["port"]
        self.longest_silence = instance["longest_silence_seconds"]
        self.unit = f"cpuserve-vllm-{self.name}.service"
        test, metrics = interface["hang_test"], interface["metrics"]
        self.path, form = test["request"]["path"], test["request"].get("form")
        fields = test["request"]["body"] | ({"model": model} if test.get("names_model") else {})
        self.body = base64.b64decode(form) if form else json.dumps(fields).encode()
        # A form's first line is its boundary, after two hyphens.
        self.kind = f"multipart/form-data; boundary={self.body.split()[0][2:].decode()}" if form else "application/json"
        self.computing_processes = test["computing_processes"]
        self.metrics_path = interface["metrics_path"]
        counters = (metrics["prompt_tokens"], metrics["generated_tokens"], metrics.get("steps"))
        self.token_counters = tuple(filter(None, counters))

    def watch_once(self) -> None:
        start = self.start()
        tokens = self.tokens()
        time.sleep(INTERVAL_SECONDS)
        # A replica that is getting through real requests needs no test.
        if start and (tokens is None or self.tokens() == tokens) and self.is_hung(start):
            self.recover()

    def start(self) -> str | None:
        """Names this run of the unit; None unless it is running."""
        state = command("systemctl", "show", "--property=ActiveState,InvocationID", self.unit)
        return state if "ActiveState=active" in state.split() else None

    def request(self, path: str, body: bytes | None, timeout: float | None) -> str | None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout)
        try:
            connection.request("POST" if body else "GET", path, body, {"Content-Type": self.kind})
            return connection.getresponse().read().decode("utf-8", "replace")
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def tokens(self) -> list[str] | None:
        """The lines of the metrics page that change whenever a token is read or made; None if it does not answer."""
        page = self.request(self.metrics_path, None, 5)
        return None if page is None else [line for line in page.splitlines() if line.startswith(self.token_counters)]

    def is_hung(self, start: str) -> bool:
        # A replica that is still starting refuses the connection, which ends this at once.
        waiting = threading.Thread(target=self.request, args=(self.path, self.body, None), daemon=True)
        waiting.start()
        progressed = time.monotonic()
        while True:
            before, tokens = self.worker_seconds(), self.tokens()
            waiting.join(PATIENCE_SECONDS)
            if not waiting.is_alive() or self.start() != start:
                return False
            after = self.worker_seconds()
            least = min((after[pid] - before[pid] for pid in before.keys() & after.keys()), default=0)
            if self.tokens() != tokens:
                progressed = time.monotonic()
            elif least < IDLE_CPU_SHARE * PATIENCE_SECONDS or time.monotonic() > progressed + self.longest_silence:
                return True

    def worker_seconds(self) -> dict[str, float]:
        """CPU time of each process that computes; of the whole unit, if no process has one of the known names."""
        # The empty name is part of every name, and so collects the other processes.
        seconds: dict[str, dict[str, float]] = {kind: {} for kind in (*self.computing_processes, "")}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"/{self.unit}" in (process / "cgroup").read_text():
                    name, _, fields = (process / "stat").read_text(errors="replace").rpartition(")")
                    ticks = sum(map(int, fields.split()[11:13]))  # in user mode, and in the kernel
                    kind = next(kind for kind in seconds if kind in name)
                    seconds[kind][process.name] = ticks / os.sysconf("SC_CLK_TCK")
            except OSError:
                continue  # it has just exited
        named = (seconds[kind] for kind in self.computing_processes if seconds[kind])
        return next(named, {"all": sum(seconds[""].values())})

    def recover(self) -> None:
        earlier = sorted(INCIDENTS.glob(f"hang-{self.name}-????????T??????Z.log"))
        recent = sum(time.time() - file.stat().st_mtime < 3600 for file in earlier)
        saved = INCIDENTS / time.strftime(f"hang-{self.name}-%Y%m%dT%H%M%SZ.log", time.gmtime())
        try:
            for file in earlier[:-INCIDENTS_KEPT]:
                file.unlink()
            saved.write_text(command("journalctl", "--no-pager", "--lines=2000", f"--unit={self.unit}"))
        except OSError as error:
            print(f"Cannot save the journal: {error}")
        if recent >= MOST_RESTARTS_AN_HOUR:
            print(f"{self.name} has hung again after {recent} restarts in an hour, and stays down. See {saved}.")
            command("systemctl", "stop", "--no-block", self.unit)
        else:
            print(f"{self.name} has hung, and is being restarted. Its journal is in {saved}.")
        # Its port closes, so the gateway sends new requests elsewhere until it is healthy again.
        command("systemctl", "kill", "--signal=KILL", self.unit)


def serving_replicas() -> list[Replica]:
    try:
        record = upgrade_record(json.loads((ETC / "current/record.json").read_bytes()))
        stored: StatesFile = json.loads((ETC / "states.json").read_bytes())
        services, states = record["plan"]["services"], stored["services"]
    except (OSError, ValueError, KeyError):
        return []
    return [
        Replica(instance, service["interface"], service["served_names"][0])
        for name, service in services.items()
        if states.get(name, "present") == "present"
        for instance in service["instances"]
    ]


def main() -> None:
    watching: dict[str, threading.Thread] = {}
    while True:
        for replica in serving_replicas():
            if replica.name not in watching or not watching[replica.name].is_alive():
                watching[replica.name] = threading.Thread(target=replica.watch_once, daemon=True)
                watching[replica.name].start()
        time.sleep(2)


if __name__ == "__main__":
    main()

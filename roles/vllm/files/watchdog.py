"""Restarts a replica that hangs or fails real requests. Managed by cpuserve.llm; the next deploy undoes any edit.

A request may fail by its own fault. So a failure that the gateway sees only has the watchdog send one that is known
to be good. A replica that fails that too is kept out of the rotation until it answers it.

An engine's health URL goes on answering while the process that computes is frozen, and a busy replica can be silent
for minutes. What tells the two apart is the CPU: with a request waiting, a busy engine computes and a hung one does
not. One that hangs in a busy loop is told by a silence longer than the plan's longest prompt could take.

It also stores how many requests the gateway has refused, which HAProxy forgets at each reload.

On the host, it has only upgrade.py beside it. What it knows of the engine comes from the interface in the stored plan.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.interface import Interface, Request
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.load import RefusalsFile
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.plan import Instance
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.record import StatesFile
    from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.upgrade import upgrade_record
else:
    from upgrade import upgrade_record

ETC = Path("/etc/cpuserve")
INCIDENTS = Path("/var/log/cpuserve")
REFUSALS = Path("/var/lib/cpuserve/refusals/refusals.json")
REFUSALS_FORMAT_VERSION = 1
REFUSALS_SECONDS = 2
GATEWAY = "/run/cpuserve-gateway/admin.sock"
INTERVAL_SECONDS = 20
TICK_SECONDS = 0.5
PATIENCE_SECONDS = 30
IDLE_CPU_SHARE = 0.02
INCIDENTS_KEPT = 20
FAULTS = {"hang": "has hung", "failure": "fails requests that are known to be good"}
# By replica: what is set when it may have failed a request; and those that are to stay out of the rotation.
alarms: defaultdict[str, threading.Event] = defaultdict(threading.Event)
faulty: set[str] = set()


def command(*words: str) -> str:
    return subprocess.run(words, capture_output=True, text=True, errors="replace", check=False).stdout


def tell_gateway(order: str) -> str:
    """Its answer, which is empty if it is not running."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(GATEWAY)
            connection.sendall(f"{order}\n".encode())
            return connection.makefile(encoding="utf-8").read()
    except OSError:
        return ""


class Question:
    def __init__(self, request: Request, model: str | None) -> None:
        self.path, form = request["path"], request.get("form")
        fields = request["body"] | ({"model": model} if model else {})
        self.body = base64.b64decode(form) if form else json.dumps(fields).encode()
        # A form's first line is its boundary, after two hyphens.
        self.kind = f"multipart/form-data; boundary={self.body.split()[0][2:].decode()}" if form else "application/json"


class Replica:
    def __init__(self, instance: Instance, interface: Interface, model: str) -> None:
        self.name, self.port = instance["name"], instance["port"]
        self.longest_silence = instance["longest_silence_seconds"]
        self.unit = f"cpuserve-vllm-{self.name}.service"
        test, metrics = interface["hang_test"], interface["metrics"]
        self.cheapest = Question(test["request"], model if test.get("names_model") else None)
        self.proof = Question(interface["proof"], model)
        self.computing_processes = test["computing_processes"]
        self.metrics_path = interface["metrics_path"]
        counters = (metrics["prompt_tokens"], metrics["generated_tokens"], metrics.get("steps"))
        self.token_counters = tuple(filter(None, counters))

    def watch_once(self) -> None:
        tokens, alarm = self.tokens(), alarms[self.name]
        is_suspect = self.name in faulty or alarm.wait(INTERVAL_SECONDS)
        alarm.clear()
        # A replica that is getting through real requests needs no test.
        if not is_suspect and tokens is not None and self.tokens() != tokens:
            return
        start = self.start()
        status = self.status_for(self.proof if is_suspect else self.cheapest, start) if start else 0
        if status == 500:
            status, is_suspect = self.status_for(self.proof, start), True
        if status in (None, 500) and self.start() == start:
            faulty.add(self.name)
            self.recover("failure" if status else "hang")
        elif status:
            faulty.discard(self.name)
        elif is_suspect:
            faulty.add(self.name)

    def start(self) -> str | None:
        """Names this run of the unit; None unless it is running."""
        state = command("systemctl", "show", "--property=ActiveState,InvocationID", self.unit)
        return state if "ActiveState=active" in state.split() else None

    def request(self, path: str, question: Question | None, timeout: float | None) -> tuple[int, str]:
        """The status is 0 if nothing answers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout)
        try:
            if question:
                connection.request("POST", path, question.body, {"Content-Type": question.kind})
            else:
                connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode("utf-8", "replace")
        except (OSError, http.client.HTTPException):
            return 0, ""
        finally:
            connection.close()

    def tokens(self) -> list[str] | None:
        """The lines of the metrics page that change whenever a token is read or made; None if it does not answer."""
        status, page = self.request(self.metrics_path, None, 5)
        return [line for line in page.splitlines() if line.startswith(self.token_counters)] if status else None

    def status_for(self, question: Question, start: str | None) -> int | None:
        """The status of its answer; 0 if it is starting or has stopped, and None if it hangs."""
        replies: list[tuple[int, str]] = []
        waiting = threading.Thread(
            target=lambda: replies.append(self.request(question.path, question, None)), daemon=True
        )
        waiting.start()
        progressed = time.monotonic()
        while True:
            before, tokens = self.worker_seconds(), self.tokens()
            waiting.join(PATIENCE_SECONDS)
            if replies or self.start() != start:
                return replies[0][0] if replies else 0
            after = self.worker_seconds()
            least = min((after[pid] - before[pid] for pid in before.keys() & after.keys()), default=0)
            if self.tokens() != tokens:
                progressed = time.monotonic()
            elif least < IDLE_CPU_SHARE * PATIENCE_SECONDS or time.monotonic() > progressed + self.longest_silence:
                return None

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

    def recover(self, fault: str) -> None:
        """Its unit starts it again, after a wait that grows with each time."""
        earlier = sorted(INCIDENTS.glob(f"{fault}-{self.name}-????????T??????Z.log"))
        saved = INCIDENTS / time.strftime(f"{fault}-{self.name}-%Y%m%dT%H%M%SZ.log", time.gmtime())
        try:
            for file in earlier[:-INCIDENTS_KEPT]:
                file.unlink()
            saved.write_text(command("journalctl", "--no-pager", "--lines=2000", f"--unit={self.unit}"))
        except OSError as error:
            print(f"Cannot save the journal: {error}")
        print(f"{self.name} {FAULTS[fault]}, and is being restarted. Its journal is in {saved}.")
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


def set_health(replica: str, is_held: bool) -> None:
    """It uses the health check, since maintenance is a rollout's to begin and end."""
    server = f"service-{replica.rpartition('-')[0]}/{replica}"
    tell_gateway(f"disable health {server}; set server {server} health down" if is_held else f"enable health {server}")


def store_refusals(page: str) -> None:
    worker, _, samples = page.partition("\n")
    rows = (line.rpartition(" ") for line in samples.splitlines() if line and not line.startswith("#"))
    latest = {series: int(count) for series, _, count in rows} if worker.startswith("# worker ") else {}
    if not latest:
        return
    stored: RefusalsFile = {"format_version": REFUSALS_FORMAT_VERSION, "worker": "", "latest": {}, "earlier": {}}
    stored = json.loads(REFUSALS.read_bytes()) if REFUSALS.exists() else stored
    if stored["format_version"] > REFUSALS_FORMAT_VERSION or (stored["worker"], stored["latest"]) == (worker, latest):
        return
    earlier = Counter(stored["earlier"]) + Counter(stored["latest"] if stored["worker"] != worker else {})
    with REFUSALS.with_suffix(".new").open("w") as draft:
        json.dump({**stored, "worker": worker, "latest": latest, "earlier": earlier}, draft)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, REFUSALS)


def keep_storing_refusals() -> None:
    last_error = ""
    while True:
        try:
            store_refusals(tell_gateway("show refusals"))
        except (OSError, ValueError, KeyError) as error:
            if repr(error) != last_error:
                print(f"Cannot store the gateway's refusals: {error}")
            last_error = repr(error)
        time.sleep(REFUSALS_SECONDS)


def main() -> None:
    # Apart from the rest, which must not wait for a disk.
    threading.Thread(target=keep_storing_refusals, daemon=True).start()
    watching: dict[str, threading.Thread] = {}
    # An earlier watchdog may have been killed while it held one.
    held, failures = {replica.name for replica in serving_replicas()}, set[str]()
    signal.signal(signal.SIGTERM, lambda *_args: sys.exit())
    try:
        while True:
            if not (watching and all(thread.is_alive() for thread in watching.values())):
                watching = {name: thread for name, thread in watching.items() if thread.is_alive()}
                for replica in (replica for replica in serving_replicas() if replica.name not in watching):
                    watching[replica.name] = threading.Thread(target=replica.watch_once, daemon=True)
                    watching[replica.name].start()
            before, failures = failures, set(tell_gateway("show failures").splitlines())
            for name in {line.partition(" ")[0] for line in failures - before} & watching.keys():
                alarms[name].set()
            # Again at each tick, since a reload forgets it.
            before, held = held, faulty & watching.keys()
            for name in before | held:
                set_health(name, name in held)
            time.sleep(TICK_SECONDS)
    finally:
        for name in held:
            set_health(name, False)


if __name__ == "__main__":
    main()

"""What the engines' units use, which engines do not report. Needs no root, and at run time imports nothing of ours.

Hosts that export metrics also run this file as a service, which answers the gateway on a Unix socket.
"""

from __future__ import annotations

import json
import re
import socketserver
import subprocess
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._contracts.record import Record

RECORD = Path("/etc/cpuserve/current/record.json")


def memory_bytes(unit: str) -> int:
    """Private memory summed, and what the processes share counted once.

    The kernel can give an exact share (PSS), but walks every page of the KV cache for it while the engine waits.
    """
    processes = [dict(re.findall(r"^Rss(\w+):\s+(\d+) kB", status, re.MULTILINE)) for status in _statuses(unit)]
    private, files, shared = ([int(sizes.get(kind, 0)) for sizes in processes] for kind in ("Anon", "File", "Shmem"))
    return 1024 * (sum(private) + max(files, default=0) + max(shared, default=0))


def _statuses(unit: str) -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"/{unit}\n" in (process / "cgroup").read_text():
                yield (process / "status").read_text(errors="replace")
        except OSError:
            continue  # it has just exited


def metrics_page() -> str:
    record: Record = json.loads(RECORD.read_text(encoding="utf-8"))
    memory, restarts = ["# TYPE cpuserve_memory_bytes gauge"], ["# TYPE cpuserve_restarts_total counter"]
    for name, service in record["plan"]["services"].items():
        for instance in service["instances"]:
            unit, labels = f"cpuserve-vllm-{instance['name']}.service", f'service="{name}",replica="{instance["name"]}"'
            command = ["systemctl", "show", "--value", "--property=NRestarts", unit]
            count = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
            memory.append(f"cpuserve_memory_bytes{{{labels}}} {memory_bytes(unit)}")
            restarts.append(f"cpuserve_restarts_total{{{labels}}} {count}")
    return "\n".join([*memory, *restarts, ""])


class Scrape(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        page = metrics_page().encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_args: object) -> None:
        """The gateway is the only client."""


if __name__ == "__main__":
    socketserver.UnixStreamServer(sys.argv[1], Scrape).serve_forever()

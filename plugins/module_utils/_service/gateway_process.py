"""What a running gateway has kept from its start, which a change to its files does not reach."""

from __future__ import annotations

import re
from pathlib import Path

from . import paths, selinux, systemd
from .haproxy import Haproxy
from .system import read_text, write_text

# systemd takes these up at a daemon-reload. Any other setting waits for the service's next start.
TAKEN_UP_AT_ONCE = re.compile(r"#|ExecReload=|$")


class GatewayProcess:
    def __init__(self, name: str) -> None:
        self._unit = paths.gateway_unit(name)
        self._state = systemd.show(self._unit)
        self._haproxy = Haproxy(name)
        self._note = paths.gateway_start_note(name)
        self.is_running = self._state["ActiveState"] == "active"

    def remember_its_unit(self) -> None:
        """Call this before the unit's file is replaced."""
        if self.is_running:
            write_text(self._note, f"{self._state['InvocationID']} {self._started_with()}")

    def lacks_settings_of(self, unit_text: str) -> bool:
        return self.is_running and self._started_with() != _start_settings(unit_text)

    def runs_replaced_code(self) -> bool:
        """As after an upgrade of HAProxy or OpenSSL. A reload executes the program anew, and so cures that."""
        maps = read_text(Path("/proc", self._state["MainPID"], "maps")) if self.is_running else None
        return bool(re.search(r" r-xp .* /(usr|lib)\S* \(deleted\)$", maps or "", re.MULTILINE))

    def is_unconfined(self) -> bool:
        """A reload would confine it, and then deny it the sockets that it had opened. So it needs a restart."""
        return self.is_running and any(map(selinux.missed_its_domain, self._haproxy.workers()))

    def _started_with(self) -> str:
        invocation, _space, settings = (read_text(self._note) or "").partition(" ")
        if invocation == self._state["InvocationID"]:
            return settings
        return _start_settings(read_text(paths.UNITS / self._unit) or "")


def _start_settings(unit_text: str) -> str:
    service = unit_text.partition("[Service]")[2].partition("[Install]")[0]
    return paths.fingerprint(line for line in service.splitlines(True) if not TAKEN_UP_AT_ONCE.match(line))

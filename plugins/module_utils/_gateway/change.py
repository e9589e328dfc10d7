"""Changes a gateway as a rollout changes an engine: check before, prove after, and undo on failure."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import delete, locked, read_text, to_json, write_text
from .._contracts.gateway import Amendment
from .._contracts.results import Change
from .._system import firewall, systemd
from .._system.haproxy import Haproxy
from . import files, floating
from .files import AUTHORITIES, CONFIG, KEEPALIVED, KEYS, READER_STAMP, STAMP, STATE, Files
from .process import GatewayProcess
from .revocations import REVOKED, labels_in, revocations_file
from .rotation import Rotation


class Prover(Protocol):
    def before(self, draft: Path) -> None:
        """Raises if the files in that folder could not work."""

    def after(self) -> None:
        """Raises if the gateway no longer serves what it should."""


@dataclass(frozen=True)
class Setup:
    """All that a gateway has on its host. A unit that is None is not installed."""

    files: Files
    units: Mapping[str, str | None]

    @classmethod
    def installed(cls, name: str) -> Setup:
        units = {unit: read_text(paths.UNITS / unit) for unit in paths.gateway_units(name)}
        return cls(files.installed_files(name), units)


@dataclass(frozen=True)
class GatewayChange:
    name: str
    rotation: Rotation
    check_mode: bool

    def alone(self) -> AbstractContextManager[None]:
        """Around a change. It is not the host's lock, which a rollout may hold while a revocation must get in."""
        return nullcontext() if self.check_mode else locked(paths.RUN / f"{self.name}-lock")

    def apply(
        self,
        given: Mapping[str, str | None],
        units: Mapping[str, str],
        prover: Prover,
        moves: bool = False,
        restored: Collection[str] = (),
    ) -> Change:
        """A file given as None stays as it is. With ``moves``, the gateways in front are told to go elsewhere first."""
        before = Setup.installed(self.name)
        wanted = Setup(files.completed(self.name, given, before.files, restored), units)
        diff = files.differences(paths.ETC / self.name, before.files, wanted.files)
        diff += files.differences(paths.UNITS, before.units, units)
        due = self._due(wanted)
        state = json.loads(wanted.files[STATE])
        result: Change = {"changed": bool(diff or due) or floating.is_due(state), "diff": diff, "notes": []}
        if self.check_mode:
            return result
        with files.accepted_draft(self.name, wanted.files) as draft:
            prover.before(draft)
        try:
            if moves:
                self.rotation.withdraw_host()
            result["changed"] |= self._install(wanted, due)
            prover.after()
        except (OperatorError, OSError) as error:
            failure = error if isinstance(error, OperatorError) else OperatorError(f"{error}.")
            raise self._undone(failure, before if diff else None) from None
        if self.name == paths.FLEET_GATEWAY:
            floating.converge(state, before.files.get(KEEPALIVED) != wanted.files.get(KEEPALIVED))
        return result

    def amend(self, amendment: Amendment) -> Change:
        """Replaces a few files in whichever release's gateway is installed."""
        before, given = Setup.installed(self.name), amendment["files"]
        recorded = json.loads(before.files[STATE]) | amendment["fleet_state"]
        recorded["listener"]["key_ids"] = amendment["key_ids"]
        texts = {file: text for file, text in before.files.items() if file != REVOKED} | given
        texts |= revocations_file(self.name, before.files[KEYS], texts[KEYS], amendment["restored"])
        wanted = Setup(files.stamped({**texts, STATE: to_json(recorded)}), before.units)
        diff = files.differences(paths.ETC / self.name, before.files, wanted.files)
        if not self.check_mode:
            with files.accepted_draft(self.name, wanted.files):
                files.write(paths.ETC / self.name, wanted.files)
            # With no reload, which would put back the replicas that another run has drained.
            Haproxy(self.name).set_map(KEYS, labels_in(wanted.files[KEYS]))
            if AUTHORITIES in given and (process := GatewayProcess(self.name)).is_running:
                process.load(files.fingerprint_in(wanted.files, STAMP), wanted.files[CONFIG])
        return {"changed": bool(diff), "diff": diff, "notes": []}

    def _processes(self, setup: Setup) -> dict[str, str]:
        """Each -> the fingerprint that it should have loaded. The reader is first, as the gateway sends it requests."""
        stamps = {paths.reader_of(self.name): READER_STAMP, self.name: STAMP}
        return {
            name: files.fingerprint_in(setup.files, stamp) for name, stamp in stamps.items() if stamp in setup.files
        }

    def _due(self, setup: Setup) -> dict[str, str]:
        """The processes that differ from it -> what each needs."""
        due = {}
        for name, fingerprint in self._processes(setup).items():
            process = GatewayProcess(name)
            if process.is_unconfined():
                due[name] = "stop"
            elif process.lacks_settings_of(setup.units[paths.gateway_unit(name)] or ""):
                due[name] = "restart"
            elif process.is_stale(fingerprint):
                due[name] = "reload"
        return due

    def _install(self, setup: Setup, due: Mapping[str, str]) -> bool:
        """Says whether the service had to be enabled."""
        fingerprints, unit = self._processes(setup), paths.gateway_unit(self.name)
        files.write(paths.ETC / self.name, setup.files)
        for name in fingerprints:
            GatewayProcess(name).remember_its_unit()
        written = [write_text(paths.UNITS / name, text) for name, text in setup.units.items() if text]
        if any(written) or systemd.show(unit)["NeedDaemonReload"] == "yes":
            systemd.control("daemon-reload")
        enabled = systemd.set_enabled(unit, True)
        for name, need in due.items():
            if need == "stop":
                self._drain_and_halt(name)
            GatewayProcess(name).load(fingerprints[name], setup.files[CONFIG], restart=need == "restart")
        return enabled

    def _drain_and_halt(self, name: str) -> None:
        for replica in self.rotation.replicas() if name == paths.HOST_GATEWAY else []:
            self.rotation.take_out(replica)
        GatewayProcess(name).halt()

    def _undone(self, failure: OperatorError, before: Setup | None) -> OperatorError:
        """A first gateway stays, so that it can be looked at: it takes nothing from any client."""
        if before is None or CONFIG not in before.files:
            return failure
        try:
            # A reload also puts back what ``moves`` withdrew.
            self._install(before, {self.name: "reload", **self._due(before)})
        except (OperatorError, OSError) as error:
            return OperatorError(f"{failure.text} Its earlier files were put back, but failed too: {error}")
        return OperatorError(f"{failure.text} The gateway is back as it was.", undone=True, **failure.details)


def remove(name: str) -> None:
    processes = (name, paths.reader_of(name))
    if name == paths.FLEET_GATEWAY:
        floating.remove()
    for process in processes:
        GatewayProcess(process).halt()
    for unit in paths.gateway_units(name):
        systemd.retire(unit)
    firewall.set_ports(name, [], check_mode=False)
    for path in (
        *(place(process) for process in processes for place in (paths.gateway_sockets, paths.gateway_start_note)),
        *(paths.UNITS / unit for unit in paths.gateway_units(name)),
        paths.ETC / name,
    ):
        delete(path)

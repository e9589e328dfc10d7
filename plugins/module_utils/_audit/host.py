"""All that an audit reads on one machine, which may have services, a fleet gateway, or both. It changes nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from pathlib import Path

from .._base import paths
from .._base.system import children, read_text
from .._contracts.gateway import GatewayState
from .._contracts.record import Record
from .._contracts.reports import AuditedListener, HostAudit
from .._gateway.files import read_state
from .._gateway.listener import host_and_port, sockets
from .._service import configs, instances
from .._service.survey import listening_sockets
from .._system import systemd
from .gateways import read_gateway
from .installations import Inspection, other_images
from .system import changed_programs, read_system


def audit_host() -> HostAudit:
    config = configs.linked(configs.CURRENT)
    record, system = configs.record_of(config), read_system(Path("/"))
    states = {name: state for name in paths.GATEWAYS if (state := read_state(name))}
    audit: HostAudit = {
        "system": system,
        "installations": [],
        "gateways": {},
        "listeners": list(_listeners(record, states)),
        "differences": [*changed_programs(system), *_unrecorded(record, states)],
        "notes": list(_outdated_processes()),
    }
    if config and record:
        inspection = Inspection(record)
        audit["installations"] += inspection.installations()
        audit["differences"] += [*_replica_differences(config, record), *other_images(record)]
        audit["notes"] += inspection.notes
        in_use = {uses[part] for uses in record["uses"].values() for part in ("runtime", "overlay")}
        if spare := [folder.name for folder in children(paths.RUNTIMES) if folder.name not in in_use]:
            audit["notes"].append(f"No service uses {', '.join(spare)}, as after a change. The bills leave that out.")
    for name, state in states.items():
        audit["gateways"][name], changes = read_gateway(name, state)
        audit["differences"] += changes
    audit["differences"] += [
        f"{found['user']} listens on {host_and_port(found['address'], found['port'])}, which is not in the record."
        for found in audit["listeners"]
        if found["user"] and not found["name"] and not ip_address(found["address"]).is_loopback
    ]
    if paths.HOLDER.exists():
        audit["notes"].append("Another run is at work here, which may explain a difference.")
    if not (record or states):
        audit["notes"].append("Nothing is deployed.")
    return audit


def _listeners(record: Record | None, states: Mapping[str, GatewayState]) -> Iterator[AuditedListener]:
    """All that listen for TCP, whoever owns them."""
    names = {(paths.USER, "127.0.0.1", port): name for name, port in configs.ports_of(record).items()}
    peers = {}
    for gateway, state in states.items():
        for setting, (address, port) in sockets(state["listener"]).items():
            name = gateway if setting == "port" else f"{gateway} metrics"
            names[paths.GATEWAY_USER, str(ip_address(address)), port] = name
        if "peer" in state:
            peers[paths.GATEWAY_USER, state["peer"]["port"]] = f"{gateway} peers"
    # HAProxy may have several sockets on one port.
    for port, address, user in sorted(
        {(one["port"], one["address"], one["ours"] or "") for one in listening_sockets()}
    ):
        known = names.get((user, address, port)) or peers.get((user, port))
        yield {"address": address, "port": port, "user": user or None, "name": known}


def _unrecorded(record: Record | None, states: Mapping[str, GatewayState]) -> Iterator[str]:
    for name in instances.installed_instances():
        if not record or name not in record["fingerprints"]:
            yield f"The replica {name} is installed, but is not in the record."
    for name in paths.GATEWAYS:
        if name not in states and (paths.UNITS / paths.gateway_unit(name)).exists():
            yield f"The {name} is installed, but has no record."
    for unit in sorted(paths.UNITS.glob("cpuserve-*.service")):
        yield from (f"{path} was added." for path in systemd.own_drop_ins(unit.name))


def _replica_differences(config: str, record: Record) -> Iterator[str]:
    if not configs.is_intact(config):
        yield f"A file in {paths.CONFIGS / config} was changed."
    for name, fingerprint in record["fingerprints"].items():
        yield from (f"{path} was changed." for path in instances.edited_files(config, name))
        if instances.running_fingerprint(name) not in (None, fingerprint):
            yield f"{name} was started with other settings than the record's."


def _outdated_processes() -> Iterator[str]:
    """After an upgrade, the bill has the new version while a process still runs the old one."""
    units = set()
    for process in Path("/proc").glob("[0-9]*"):
        unit = re.search(r"/(cpuserve-[^/\n]+\.service)$", read_text(process / "cgroup") or "", re.MULTILINE)
        if unit and re.search(r" r-xp .* /(usr|lib|opt)\S* \(deleted\)$", read_text(process / "maps") or "", re.M):
            units.add(unit[1])
    return (f"{unit} runs code that has since been replaced on disk. Restart it." for unit in sorted(units))

"""The steps of the playbook maintain on one machine, which may be a host, a fleet gateway or both.

A machine that is out has its units stopped and disabled, so that it stays out across a reboot. Its recorded
configuration and states are untouched, and so the ordinary activation starts it, proves it and puts it back.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.cpulist import format_list
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import delete, read_record, read_text, to_json, write_text
from .._contracts.host import HostFacts
from .._contracts.plan import Plan
from .._contracts.record import MAINTENANCE_FORMAT_VERSION, MaintenanceFile, MaintenanceOrder, Stage
from .._contracts.results import MaintenanceDue
from .._gateway import files, floating, handover
from .._gateway.process import GatewayProcess
from .._gateway.rotation import Rotation
from .._host.facts import read_host
from .._system import systemd, upgrades
from . import configs, instances

# After this, a run is a new one, and not the rest of one that stopped.
RESUME_SECONDS = 24 * 3600
# What the kernel keeps for itself varies a little between boots.
LEAST_MEMORY_SHARE = 0.98


@dataclass
class Maintenance:
    order: MaintenanceOrder
    progress: Progress

    def look(self, check_mode: bool) -> MaintenanceDue:
        """What is due. The packages are downloaded now, so that the machine is not out for that."""
        note, gateway = _read_note(), files.read_state(paths.FLEET_GATEWAY)
        self.progress("refreshing the package lists")
        packages = upgrades.available(check_mode) if self.order["tasks"] is None else []
        needs_reboot, is_patched = upgrades.needs_reboot(), self._patched_in() is not None
        causes = {
            "finish what an earlier run began": note is not None and note["stage"] != "done",
            f"upgrade {', '.join(packages)}": bool(packages),
            "run vllm_maintain_tasks": self.order["tasks"] is not None and not is_patched,
            "reboot": self._must_reboot(),
        }
        reasons = [reason for reason, applies in causes.items() if applies]
        successors = handover.successors(gateway) if gateway else []
        if reasons:
            self.check_hardware()
            if gateway and successors:
                handover.require_means(gateway)
        if packages and not check_mode:
            self.progress(f"downloading {len(packages)} package(s)")
            upgrades.download()
        is_serving = systemd.is_active(paths.gateway_unit(paths.FLEET_GATEWAY))
        notes = {
            "It needs a reboot, and vllm_maintain_reboot is never.": needs_reboot and self.order["reboot"] == "never",
            "No other fleet gateway can take its clients, so they will get errors if it reboots.": (
                reasons and gateway and not successors and self.order["reboot"] != "never"
            ),
        }
        return {
            "reasons": reasons,
            "is_patched": is_patched,
            "is_deployed": configs.linked(configs.CURRENT) is not None,
            "gateway": gateway is not None,
            "gateway_name": gateway["peer"]["name"] if gateway and "peer" in gateway else None,
            "successors": successors if is_serving else [],
            # One that is out goes first, as the others count on it. With the holder last, the address moves once.
            "turn": 1 + floating.holds(gateway) if gateway and is_serving else 0,
            "notes": [text for text, applies in notes.items() if applies],
        }

    def take_out(self, drain_timeout: int) -> list[str]:
        """Returns warnings. A fleet gateway that has no successor serves on, for as long as the machine is up."""
        self._note("out" if self._patched_in() is None else "patched")
        gateway, notes = files.read_state(paths.FLEET_GATEWAY), []
        if gateway and handover.successors(gateway):
            if systemd.is_active(paths.gateway_unit(paths.FLEET_GATEWAY)):
                notes += handover.withdraw(gateway, drain_timeout, self.progress)
            systemd.retire(paths.FLOATING_UNIT)
            for process in (paths.FLEET_GATEWAY, paths.reader_of(paths.FLEET_GATEWAY)):
                GatewayProcess(process).halt()
            systemd.set_enabled(paths.gateway_unit(paths.FLEET_GATEWAY), False)
        rotation = Rotation(drain_timeout, self.progress)
        rotation.withdraw_host()
        for instance in instances.installed_instances():
            rotation.take_out(instance)
        for instance in instances.installed_instances():
            self.progress(f"{instance}: stopping")
            instances.stop(instance)
            systemd.set_enabled(paths.engine_unit(instance), False)
        # After a boot, it would take every replica to be up until it has checked, and then before the proof.
        systemd.set_enabled(paths.gateway_unit(paths.HOST_GATEWAY), False)
        return [*notes, *rotation.warnings]

    def patch(self) -> bool:
        """Says whether to reboot. The operator's tasks, if there are any, have run by now."""
        if self.order["tasks"] is None:
            self.progress("upgrading packages")
            upgrades.install()
        self._note("patched")
        return self._must_reboot()

    def check_hardware(self) -> None:
        record = configs.record_of(configs.linked(configs.CURRENT))
        if record and (losses := hardware_changes(record["plan"], read_host())):
            raise OperatorError(
                f"Its hardware is not what was planned: {'; '.join(losses)}. "
                "Put that right, or run deploy to plan for the hardware as it is."
            )

    def finish(self) -> None:
        self._note("done")

    def _must_reboot(self) -> bool:
        if self.order["reboot"] == "always" and self._patched_in() in (None, _boot()):
            return True
        return self.order["reboot"] != "never" and upgrades.needs_reboot()

    def _patched_in(self) -> str | None:
        """The boot in which this same order was carried out, by this run or by one that stopped."""
        note = _read_note()
        is_same = note and note["order"] == self.order and time.time() < note["time"] + RESUME_SECONDS
        return note["boot"] if note and is_same and note["stage"] != "out" else None

    def _note(self, stage: Stage) -> None:
        note: MaintenanceFile = {
            "format_version": MAINTENANCE_FORMAT_VERSION,
            "order": self.order,
            "stage": stage,
            "boot": self._patched_in() or _boot(),
            "time": int(time.time()),
        }
        write_text(paths.MAINTENANCE, to_json(note))


def forget() -> bool:
    """At the end of a whole run, so that the next one starts afresh."""
    note = _read_note()
    return note is not None and note["stage"] == "done" and delete(paths.MAINTENANCE)


def hardware_changes(plan: Plan, facts: HostFacts) -> list[str]:
    """Those that the plan does not allow for. More cores or memory do no harm."""
    planned, memory = plan["host"], facts["memory_bytes"] or 0
    changes = []
    if facts["isa"] != planned["isa"]:
        changes.append(f"its instruction set is {facts['isa']}, and was {planned['isa']}")
    if planned["native_bf16"] and facts["native_bf16"] is False:
        changes.append("it has lost its bfloat16 instructions")
    if memory < LEAST_MEMORY_SHARE * planned["memory_bytes"]:
        changes.append(f"it has {memory >> 20} MiB of memory, and had {planned['memory_bytes'] >> 20}")
    found = {
        node["id"]: {cpu for core in (*node["cores"], *node["isolated_cores"]) for cpu in core}
        for node in facts["numa_nodes"]
    }
    for node in plan["nodes"]:
        if lost := {cpu for core in node["cores"] for cpu in core} - found.get(node["id"], set()):
            changes.append(f"NUMA node {node['id']} lacks CPU {format_list(lost)}")
    return changes


def _read_note() -> MaintenanceFile | None:
    return cast("MaintenanceFile | None", read_record(paths.MAINTENANCE, MAINTENANCE_FORMAT_VERSION))


def _boot() -> str:
    """With the time at which init started, since a container shares its kernel's id."""
    started = (read_text(Path("/proc/1/stat")) or "").rpartition(")")[2].split()[19:20]
    return " ".join([(read_text(Path("/proc/sys/kernel/random/boot_id")) or "").strip(), *started])

"""Declares the role's variables that its tasks read themselves, and that are not passed to actions with the rest."""

from __future__ import annotations

from typing import Literal

from .._base.validation import Count, Input


class TaskVariables(Input):
    watchdog: bool = True
    """Whether to run a watchdog that restarts replicas which hang, or which fail real requests."""
    verify_models: bool = False
    """Whether status and deploy read every downloaded model file in use, and hold it to its checksum."""
    remove_models: bool = False
    """Whether removal also deletes the downloaded models."""
    host_facts: object = None
    """A description of the host's hardware, or the path of a file with one. The plan playbook then does not connect to
    the host.
    """
    report_dir: str = "vllm-report"
    """Where plan, status, benchmark and tune write their reports, and deploy its certificates, on the controller."""
    bundle_platforms: list[str] = []
    """The platforms that the bundle playbook gathers vLLM for. Each is debian-12, debian-13, ubuntu-22.04,
    ubuntu-24.04, rhel-9 or rhel-10, followed by -x86_64 or -aarch64.
    """
    migrate_from: str | None = None
    """What the playbook migrate reads on the controller. It is the path of a systemd unit, a compose file or a script,
    or else a launch command itself.
    """
    migrate_service: str | None = None
    """The service to migrate, where a compose file has several servers."""
    maintain_tasks: str | None = None
    """A task file that the playbook maintain runs on each drained machine, in place of upgrading its packages."""
    maintain_reboot: Literal["auto", "always", "never"] = "auto"
    """Whether maintain reboots a machine. With auto, it does so for a new kernel, or when a package asks for it."""
    reboot_timeout: Count = 900
    """The seconds that maintain waits for a machine to come back from its reboot, before it stops the run."""

"""What planning a host comes to. Every later task of a run works from this, and plan.json holds its public part."""

from __future__ import annotations

from typing import TypedDict

from .gateway import Listener
from .host import HostFacts
from .install import Runtime
from .model import File, ModelName
from .plan import Plan
from .record import LastChange, Probe, Record, States
from .survey import Failure

PLAN_FILE_FORMAT_VERSION = 1


class Difference(TypedDict, total=False):
    """An entry for --diff."""

    before_header: str
    after_header: str
    before: str
    after: str
    prepared: str


class Configuration(TypedDict):
    id: str
    record: Record
    # Without the secrets, and of the planned ``services`` alone: the host carries over those that are kept.
    files: dict[str, str]
    services: list[str]


class Download(TypedDict):
    model: ModelName
    folder: str
    files: list[File]
    # The controller's folder, where it comes from a bundle.
    bundled_in: str | None


class Staging(TypedDict):
    """Only what is missing, so that a run with nothing to do makes no round trips for it."""

    packages: list[str]
    user: bool
    runtime: Runtime | None
    models: list[Download]
    configuration: Configuration
    # Whether anything besides the packages is missing.
    due: bool


class Hooks(TypedDict):
    """The operator's task files, for a host whose replicas restart."""

    before: str | None
    after: str | None


class NewestChange(TypedDict):
    stamp: str | None
    # For each host that it reached, the variables that it altered, with digests of their new values.
    edits: list[dict[str, str]]


class FleetHistory(TypedDict):
    # Hub model -> the revision that most hosts serve.
    revisions: dict[str, str]
    newest_change: NewestChange


class _Planned(TypedDict):
    # One word for the fleet's table, such as new, restart or none.
    change: str


class HostPlan(_Planned, total=False):
    facts: HostFacts
    # Where a fleet gateway reaches it.
    address: str
    max_unavailable: str
    notes: list[str]

    # A host that cannot be planned has one of these; and one that is to be emptied has ``absent``.
    refusal: Failure
    problem: str
    absent: bool

    plan: Plan | None
    listener: Listener
    stage: Staging

    # The rest describes its activation.
    config: str | None
    planned_from: str | None
    states: States
    probes: dict[str, list[Probe]]
    restart: bool
    instance_changes: dict[str, str]
    differences: list[Difference]
    keeps_gateway: bool
    hooks: Hooks
    last_change: LastChange | None

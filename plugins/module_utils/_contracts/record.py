"""What a host stores about its deployment: record.json in each configuration, and the files beside them."""

from __future__ import annotations

from typing import Literal, TypedDict

from .install import Installed
from .model import AdapterInfo, ModelInfo
from .plan import Plan
from .raw import RawJson

FORMAT_VERSION = 1
MAINTENANCE_FORMAT_VERSION = 1
State = Literal["present", "drained", "stopped", "absent"]
# Service -> its state.
States = dict[str, State]


class _UsesCompanions(TypedDict, total=False):
    draft: str
    # Served name -> folder.
    adapters: dict[str, str]
    # As in an Installation.
    image: str
    # The folder of each replica's disk cache.
    disk_caches: list[str]


class Uses(Installed, _UsesCompanions):
    """What one service needs on disk, and so what pruning must keep."""

    version: str
    model: str
    cache: str


class _RecordCompanions(TypedDict, total=False):
    # By service, for those that have a draft model.
    drafts: dict[str, ModelInfo]
    # By service and served name.
    adapters: dict[str, dict[str, AdapterInfo]]


class Record(_RecordCompanions):
    format_version: int
    plan: Plan
    # These two by service.
    models: dict[str, ModelInfo]
    uses: dict[str, Uses]
    # Replica -> a digest of its unit, its environment and its secrets.
    fingerprints: dict[str, str]
    # Variable -> a digest of its value, by which rollback tells the hosts that one edit reached.
    asked: dict[str, str]
    # False for a release whose downloads did not yet list their own files.
    lists_downloads: bool


class LastChange(TypedDict):
    stamp: str
    undone: bool


class LastChangeFile(TypedDict):
    format_version: int
    change: LastChange | None


class Event(TypedDict):
    """One change in a host's history."""

    # When its run began, in UTC, such as 20270131-140509. It is the same on every host that the run reached.
    name: str
    # What the host had after it.
    config: str
    text: str


class HistoryFile(TypedDict):
    format_version: int
    # The oldest first.
    events: list[Event]


class StatesFile(TypedDict):
    format_version: int
    services: States


class MaintenanceOrder(TypedDict):
    """What the operator asks of the playbook maintain."""

    # A digest of the file in vllm_maintain_tasks. Without one, the packages are upgraded.
    tasks: str | None
    reboot: Literal["auto", "always", "never"]


Stage = Literal["out", "patched", "done"]


class MaintenanceFile(TypedDict):
    """maintenance.json: how far a machine has got, until a run of maintain comes to its end."""

    format_version: int
    order: MaintenanceOrder
    stage: Stage
    # Names the boot in which it was patched.
    boot: str
    # In seconds since 1970.
    time: int


class Holder(TypedDict):
    """A run that has a host's lock or its reservation. Times are in seconds since 1970."""

    run: str
    playbook: str
    # A user at a controller.
    by: str
    since: int
    # Only a measurement says when it should end.
    ends: int | None


class Probe(TypedDict):
    """One of the operator's own test requests."""

    name: str | None
    path: str | None
    body: dict[str, object]
    contains: str | None


class Case(TypedDict):
    """A request from the operator's file of cases, and all that its answer must meet."""

    # A digest of all but its name.
    id: str
    name: str
    body: RawJson
    contains: list[str]
    not_contains: list[str]
    equals: str | None
    schema: RawJson | None
    # A tool that must be called, and a schema for the arguments of that call.
    tool: str | None
    arguments: RawJson


class Cases(TypedDict):
    file: str
    cases: list[Case]
    least_passes: int
    # How many fewer passes than the last good configuration's are accepted.
    tolerance: int
    allow_regression: bool
    # Seconds for each answer.
    timeout: int


class CaseResult(TypedDict):
    # Shortened.
    answer: str
    # None if it passed.
    problem: str | None


class CaseResultsFile(TypedDict):
    """case-results.json."""

    format_version: int
    # By a digest of a service's fingerprints, and then by the id of a case.
    results: dict[str, dict[str, CaseResult]]

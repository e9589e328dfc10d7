"""What a host stores about its deployment: record.json in each configuration, states.json and last-change.json."""

from __future__ import annotations

from typing import Literal, TypedDict

from .install import Installed
from .model import AdapterInfo, ModelInfo
from .plan import Plan

FORMAT_VERSION = 1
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


class StatesFile(TypedDict):
    format_version: int
    services: States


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

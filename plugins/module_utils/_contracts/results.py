"""What the modules that change or prove a host answer. ``notes`` are shown to the operator as warnings."""

from __future__ import annotations

from typing import TypedDict

from .deployment import Difference
from .host import Calibration


class CacheSize(TypedDict, total=False):
    """As the engine reports it, where the plan says what it must be."""

    kv_blocks: int
    block_size: int


class Proof(CacheSize):
    answer: str
    notes: list[str]
    seconds: float


class Change(TypedDict):
    changed: bool
    diff: list[Difference]
    notes: list[str]


class GatewayResult(Change):
    # What each model said through the gateway.
    answers: list[str]


class InstallResult(TypedDict):
    changed: bool
    notes: list[str]


class RolloutResult(TypedDict):
    changed: bool
    # Both name replicas.
    restarted: list[str]
    removed: list[str]
    notes: list[str]


class RemovalResult(TypedDict):
    changed: bool
    # Paths.
    removed: list[str]
    # Whether the host's other gateway remains, and so still needs the user that the two share.
    gateway_left: bool
    notes: list[str]


class MaintenanceDue(TypedDict):
    # What is to be done, in the operator's words. Without any, the machine is left serving.
    reasons: list[str]
    # Whether a run that stopped has already upgraded it, or run these same tasks.
    is_patched: bool
    # Whether it has engines, and whether it has a fleet gateway.
    is_deployed: bool
    gateway: bool
    # What that gateway's peers call it, and those that must take its clients.
    gateway_name: str | None
    successors: list[str]
    # Fleet gateways go in this order.
    turn: int
    notes: list[str]


class CalibrationResult(TypedDict):
    changed: bool
    # By service.
    calibrations: dict[str, Calibration]
    notes: list[str]

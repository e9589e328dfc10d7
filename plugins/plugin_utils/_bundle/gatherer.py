"""What each part of a bundle is gathered with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._base.job import Progress
from ...module_utils._contracts.install import Manifest
from .._base.run_cache import RunCache
from .._settings.variables import Variables


@dataclass(frozen=True)
class Gatherer(ABC):
    root: Path
    manifest: Manifest
    variables: Variables
    cache: RunCache
    progress: Progress

    @abstractmethod
    def is_due(self) -> bool: ...

    @abstractmethod
    def gather(self) -> None: ...

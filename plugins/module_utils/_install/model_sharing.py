"""Lets hosts share a folder of models, as over NFS, without spoiling or deleting each other's.

In a folder of the operator's, each host leaves a claim inside every downloaded model that its records use. A model
is deleted only by the last host to give up its claim. The default folder is the host's own, and needs none of this.
"""

from __future__ import annotations

import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._base import paths
from .._base.system import children, make_folder, read_text

# A folder inside the model's.
BOOKKEEPING = ".cpuserve"
CLAIM_PREFIX = "used-by-"


def claim(model: Path) -> None:
    if _may_be_shared(model) and model.is_dir():
        # A host that may not write there can still serve from it.
        with suppress(OSError):
            make_folder(model / BOOKKEEPING)
            _own_claim(model).touch()


def give_up_claim(model: Path) -> None:
    if is_claimed_here(model):
        _own_claim(model).unlink()


def is_claimed_here(model: Path) -> bool:
    return _own_claim(model) in _claims(model)


def is_claimed_elsewhere(model: Path) -> bool:
    return any(path != _own_claim(model) for path in _claims(model))


@contextmanager
def sole_writer(model: Path) -> Iterator[None]:
    """Two hosts that fetched one model at once would both append to its partial files."""
    if not _may_be_shared(model):
        yield
        return
    make_folder(model / BOOKKEEPING)
    with (model / BOOKKEEPING / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _may_be_shared(model: Path) -> bool:
    return paths.is_downloaded_model(model) and model.parent != paths.MODELS


def _claims(model: Path) -> list[Path]:
    return [path for path in children(model / BOOKKEEPING) if path.name.startswith(CLAIM_PREFIX)]


def _own_claim(model: Path) -> Path:
    # Either alone may repeat: cloned machines share an id, and hosts in two domains may share a name.
    machine = paths.fingerprint([read_text(Path("/etc/machine-id")) or ""])[:8]
    return model / BOOKKEEPING / f"{CLAIM_PREFIX}{socket.gethostname()}-{machine}"

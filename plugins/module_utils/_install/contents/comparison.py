"""Says how a runtime or an overlay differs from what was installed."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from pathlib import PurePath

from ..._contracts.install import Contents, Package
from .listing import Tree

MOST_FILES_NAMED = 5
# The path of a package's metadata, or "" where it concerns none that is there -> what differs.
Differences = Iterator[tuple[str, str]]


def differences(recorded: Contents, found: Contents) -> Differences:
    """The files of a package that was added, removed or replaced are not named one by one."""
    before, after = _by_name(recorded), _by_name(found)
    replaced = set()
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key, {}), after.get(key, {})
        versions = [" and ".join(package["version"] for package in side.values()) for side in (old, new)]
        if versions[0] != versions[1] or len(old) != len(new):
            replaced |= {*old, *new}
            name, place = next(iter((new or old).values()))["name"], next(iter(new), "")
            if old and new:
                yield place, f"The package {name} is {versions[1]}, but {versions[0]} was installed."
            else:
                yield place, f"The package {name} {''.join(versions)} was {'added' if new else 'removed'}."
    yield from _file_differences(recorded, found, replaced)
    if recorded["image_id"] != found["image_id"]:
        yield "", f"The image's id is {found['image_id']}, but {recorded['image_id']} was installed."


def _by_name(contents: Contents) -> dict[tuple[str, str], dict[str, Package]]:
    """By folder and normalised name. An installer that was interrupted leaves two versions of one."""
    groups: dict[tuple[str, str], dict[str, Package]] = {}
    for place, package in contents["packages"].items():
        key = str(PurePath(place).parent), re.sub(r"[-_.]+", "-", package["name"]).lower()
        groups.setdefault(key, {})[place] = package
    return groups


def _file_differences(recorded: Contents, found: Contents, replaced: set[str]) -> Differences:
    before, after = (
        {name: (owner, digest) for owner, files in side["files"].items() for name, digest in files.items()}
        for side in (recorded, found)
    )
    groups: dict[tuple[str, str], list[str]] = {}
    for name in sorted(before.keys() | after.keys()):
        (was_of, old), (is_of, new) = before.get(name, ("", None)), after.get(name, ("", None))
        if old != new and (owner := is_of or was_of) not in replaced:
            groups.setdefault((owner, "changed" if old and new else "added" if new else "removed"), []).append(name)
    for (owner, verb), names in groups.items():
        whose = f" of the package {found['packages'][owner]['name']}" if owner in found["packages"] else ""
        more = f" and {len(names) - MOST_FILES_NAMED} more" if names[MOST_FILES_NAMED:] else ""
        subject = f"{len(names)} files{whose} were" if names[1:] else f"A file{whose} was"
        yield owner if whose else "", f"{subject} {verb}: {', '.join(names[:MOST_FILES_NAMED])}{more}."


def inferred(tree: Tree, found: Contents, installed_at: float) -> Contents:
    """Stands in for the record that an earlier release did not keep, from packages' own hashes and files' times."""

    def is_older(name: str) -> bool:
        return tree.files[name].lstat().st_mtime <= installed_at

    # A file that is linked from an installer's cache keeps its time. Its folder does not.
    later = {
        place
        for place in found["packages"]
        for name in (f"{place}/METADATA", f"{place}/PKG-INFO")
        if name in tree.files and tree.files[name].parent.stat().st_mtime > installed_at
    }
    packages = {place: package for place, package in found["packages"].items() if place not in later}
    # Two packages may each bring a file of one name.
    hashes: dict[str, set[str]] = {}
    files: dict[str, dict[str, str]] = {owner: {} for owner in ("", *found["packages"])}
    for place in packages:
        for name, stated in tree.claims(place).items():
            hashes.setdefault(name, set()).update([stated.removeprefix("sha256=")] * stated.startswith("sha256="))
            if name not in tree.files and hashes[name] and "/__pycache__/" not in name:
                files[place][name] = stated
    for owner, own in found["files"].items():
        for name, digest in own.items():
            if hashes.get(name) and re.fullmatch("[0-9a-f]{64}", digest):
                encoded = base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")
                is_intact = not hashes[name].isdisjoint({encoded, digest})
            else:
                is_intact = is_older(name)
            files[owner][name] = digest if is_intact else "another"
    return {**found, "packages": packages, "files": files}

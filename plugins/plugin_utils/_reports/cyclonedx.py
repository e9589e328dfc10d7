"""Bills of materials in CycloneDX's JSON format. What that has no field for is a property named cpuserve:..."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import quote, urlencode

from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.reports import AuditedFolder, AuditedInstallation, AuditedModel, System
from ...module_utils._install.image import ROOT

SPEC_VERSION = "1.6"
OUR_PACKAGE = "cpuserve-vllm"


def installation_component(installation: AuditedInstallation) -> RawJson:
    """It names no host or service, so that equal installations give equal components."""
    folders, patches = installation["folders"], installation["patches"]
    parts = [part for folder in folders for part in _folder_parts(folder, installation["image"], patches)]
    return {
        "type": "application",
        "name": installation["engine"],
        "version": installation["version"],
        **_properties(
            kind=[installation["kind"]],
            link=[f"{name} -> {target}" for folder in folders for name, target in folder["links"].items()],
            difference=[one["text"] for folder in folders for one in folder["differences"] if not one["package"]],
        ),
        "components": [*parts, *map(_model, sorted(installation["models"], key=lambda model: model["name"]))],
    }


def system_component(system: System) -> RawJson:
    return {**_operating_system(system), "components": [_operating_system(system), *_system_packages(system)]}


def bill(component: RawJson, hosts: list[str], timestamp: str) -> RawJson:
    subject = {"bom-ref": "subject", **{key: value for key, value in component.items() if key != "components"}}
    parts = [{"bom-ref": f"component-{number}", **part} for number, part in enumerate(component["components"], 1)]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": SPEC_VERSION,
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": timestamp,
            "lifecycles": [{"phase": "operations"}],
            "tools": {"components": [{"type": "application", "name": "cpuserve.llm"}]},
            "component": subject,
            **_properties(host=hosts),
        },
        "components": parts,
        "dependencies": [{"ref": "subject", "dependsOn": [part["bom-ref"] for part in parts]}],
    }


def _folder_parts(folder: AuditedFolder, image: str | None, patches: list[str]) -> Iterator[RawJson]:
    if folder["image_id"]:
        yield _image(None if folder["image_is_replaced"] else image, folder["image_id"])
    if folder["system"]:
        yield from system_component(folder["system"])["components"]
    for place, package in folder["packages"].items():
        changes = [one["text"] for one in folder["differences"] if one["package"] == place]
        name, is_ours = package["name"].lower().replace("_", "-"), package["name"] == OUR_PACKAGE
        monkey_patches = [{"type": "monkey", "resolves": [{"type": "enhancement", "name": one}]} for one in patches]
        yield {
            "type": "library",
            "name": package["name"],
            "version": package["version"],
            # Our package is on no index, where anyone could take its name.
            "purl": _purl("generic" if name.startswith("cpuserve-") else "pypi", name, package["version"]),
            **_licenses(package["license"]),
            **({"pedigree": {"patches": monkey_patches}} if is_ours and patches else {}),
            **_properties(location=[_location(folder["path"], place)], difference=changes),
        }
    yield from _files(folder["release"] | folder["files"])


def _location(folder: str, package: str) -> str:
    parent = PurePosixPath(package).parent
    return f"image:/{parent.relative_to(ROOT)}" if parent.is_relative_to(ROOT) else f"{folder}/{parent}"


def _image(reference: str | None, image_id: str) -> RawJson:
    """An image that was put in the place of the recorded one is known only by its id."""
    component = {"type": "container", "name": "unknown", **_properties(image_id=[f"sha256:{image_id}"])}
    if not reference:
        return component
    name, _, digest = reference.partition("@")
    repository = re.sub(r":[^:/]+$", "", name)
    tag = name.removeprefix(repository).lstrip(":")
    return component | {
        "name": repository,
        "version": digest,
        "purl": _purl("oci", repository.rpartition("/")[2], digest, repository_url=repository, tag=tag),
        **_hashes(digest.removeprefix("sha256:")),
    }


def _model(model: AuditedModel) -> RawJson:
    revision = model["revision"]
    # A GGUF model's name ends in its quantisation.
    known = revision and {"version": revision, "purl": _purl("huggingface", model["name"].partition(":")[0], revision)}
    return {
        "type": "machine-learning-model",
        "name": model["name"],
        **(known or {}),
        **_licenses(model["license"]),
        **_properties(difference=model["differences"]),
        "components": _files(model["files"]),
    }


def _operating_system(system: System) -> RawJson:
    return {"type": "operating-system", "name": system["name"], "version": system["version"]}


def _system_packages(system: System) -> Iterator[RawJson]:
    distro = f"{system['name']}-{system['version']}"
    for package in system["packages"]:
        name, version = package["name"], package["version"]
        # Scanners look advisories up by the source package. An RPM's epoch is a qualifier.
        epoch, _, bare = version.rpartition(":") if system["format"] == "rpm" else ("", "", version)
        more = {"arch": package["arch"], "distro": distro, "epoch": epoch, "upstream": package["source"]}
        purl = _purl(system["format"], f"{system['name']}/{name}", bare, **more)
        yield {"type": "library", "name": name, "version": version, "purl": purl}


def _files(digests: Mapping[str, str]) -> list[RawJson]:
    return [{"type": "file", "name": name, **_hashes(digest)} for name, digest in sorted(digests.items())]


def _hashes(digest: str) -> RawJson:
    """A link has none, nor has a file that could not be read."""
    return {"hashes": [{"alg": "SHA-256", "content": digest}]} if re.fullmatch("[0-9a-f]{64}", digest) else {}


def _licenses(name: str | None) -> RawJson:
    """By name, since publishers do not keep to SPDX's ids."""
    return {"licenses": [{"license": {"name": name}}]} if name else {}


def _purl(kind: str, name: str, version: str, **qualifiers: str) -> str:
    query = urlencode(sorted(item for item in qualifiers.items() if item[1]), quote_via=quote, safe=":")
    return f"pkg:{kind}/{quote(name)}@{quote(version, safe=':')}{'?' * bool(query)}{query}"


def _properties(**values: Iterable[str]) -> RawJson:
    listed = [
        {"name": f"cpuserve:{name.replace('_', '-')}", "value": value} for name in values for value in values[name]
    ]
    return {"properties": listed} if listed else {}

"""Chooses each service's installation, and names its two folders by what goes into them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ....module_utils._base.paths import fingerprint
from ....module_utils._contracts.install import Installation, InstallSource, Kind, Overlay, Upload
from ....module_utils._contracts.plan import Service
from ....module_utils._contracts.record import Record
from ....module_utils._contracts.survey import Survey
from ..._base.meaning import meaning_of, settings_in
from ..._base.refusal import Refusal
from ..._bundle.bundle import Bundle, addon_folder, image_folder, source_folder, wheel_folder
from ..._bundle.sources import is_named, is_too_old, published_source
from ..._engines.hosting import Distribution
from ..._engines.registry import engine_of, overlay_of
from ..._settings.variables import Install
from .images import ImageFinder
from .origin import launcher_text

NEEDS = {"pip": "pip_packages", "existing": "existing_path", "bundle": "bundle"}
# A digest is known by the first 12 of its 64 digits.
HIDDEN_DIGITS = 52


@dataclass(frozen=True)
class InstallationFinder:
    install: Install
    survey: Survey
    arch: str
    images: ImageFinder
    bundle: Bundle | None
    # What is built on the host is for that very CPU.
    cpu: str = ""

    @property
    def system(self) -> str:
        return f"{self.survey['platform']['name']}-{self.arch}"

    def find(self, service: Service) -> Installation:
        engine, install, platform = engine_of(service), self.install, self.survey["platform"]
        made, overlay = engine.distribution(install.version), overlay_of(service)
        source = self._source(made)
        bundle = self.bundle if source == "bundle" else None
        bundled = bundle.platform(self.system, install.version) if bundle and not made.archives else None
        image = bundled["image"]["reference"] if bundled and "image" in bundled else None
        if image and install.image and not is_named(image, install.image):
            text = f"The bundle holds the image {image}, but vllm_image is {install.image}."
            raise Refusal("bundle", f"{text} Make it again, with the variables that this host has now.")
        if source == "image":
            image = self.images.find(install.image or str(made.image), self.arch)
        kind: Kind = "image" if image else "archive" if made.archives else "venv"
        existing = install.existing_path if source == "existing" else None
        archive = made.archive_for(self.system) if kind == "archive" and not existing else None
        # Mirrors are left out of the name: the same files come from each.
        contents: object = image.partition("@")[2] if image else existing or archive
        if archive and made.build:
            contents = [archive, made.build, self.cpu]
        if not contents:
            contents = [platform["python"], bundled["wheels"] if bundled else self._requirements(made, source)]
        runtime = f"{made.name}-{made.version}-{_digest(contents)}"
        is_downloaded = source == "release" and runtime not in self.survey["runtimes"]
        wanted: Installation = {
            "kind": kind,
            "runtime": runtime,
            "overlay": overlay_name(runtime, kind, overlay, install),
            "engine": engine.name,
            "has_disk_cache": "disk_cache" in service["instances"][0],
            "dtype": service["dtype"],
            "title": str(made),
            "reason": self._reason(made, source, image),
            "source": source,
            "python": platform["python"],
            "own_python": platform["own_python"],
            "existing_path": existing,
            "archive": archive,
            "release": (archive or f"{made} for {self.arch}") if is_downloaded else None,
            "image": image,
            "uploads": [],
        }
        return {**wanted, "uploads": list(self._uploads(bundle, wanted, overlay))} if bundle else wanted

    def _source(self, made: Distribution) -> InstallSource:
        install, source = self.install, self.install.install_source
        if made.archives:
            return self._source_of_a_program(made)
        if source in NEEDS and not getattr(install, NEEDS[source]):
            raise Refusal("invalid_setting", f"vllm_install_source is {source}, so vllm_{NEEDS[source]} must be set.")
        if self.arch not in made.arches and (source == "auto" or (source == "image" and not install.image)):
            # Preflight says what to do, and the host still gets its plan.
            return "release"
        source = published_source(made, install, self.survey["glibc"]) if source == "auto" else source
        # As with models, what a bundle holds is not fetched again.
        is_bundled = self.bundle and "image" in self.bundle.manifest["platforms"].get(self.system, {})
        return "bundle" if source == "image" and is_bundled else source

    def _source_of_a_program(self, made: Distribution) -> InstallSource:
        source = self.install.install_source
        if source == "existing" and self.install.existing_path:
            return source
        fix = f"Set vllm_install_source to existing, and vllm_existing_path to the folder that has bin/{made.name}."
        archive = made.archive_for(self.system)
        if source in ("auto", "bundle") and self.bundle and archive in self.bundle.manifest.get("sources", {}):
            return "bundle"
        if source == "bundle" and made.build:
            raise Refusal("bundle", f"vllm_bundle must name a bundle that holds {made}. Make it with these variables.")
        if source == "image" and made.image:
            return source
        if source not in ("auto", "release"):
            text = f"vllm_install_source is {source}, but {made.title} comes from its release or a folder."
            raise Refusal("invalid_setting", f"{text} {fix}")
        if not archive:
            text = f"{made.title} has no archive for {self.system}, only for {', '.join(made.archives)}."
            raise Refusal("no_wheel", f"{text} Install it yourself. {fix}")
        return "release"

    def _requirements(self, made: Distribution, source: InstallSource) -> list[object]:
        pins = [settings_in(made.wheel["constraints"]), settings_in(made.wheel["excludes"])] if made.wheel else []
        asked = self.install.pip_packages if source == "pip" else [self.install.release_sha256, *pins]
        return [asked, self.install.extra_packages]

    def _reason(self, made: Distribution, source: InstallSource, image: str | None) -> str:
        install, glibc = self.install, self.survey["glibc"] or "none"
        origins = {"bundle": "the bundle's wheels", "pip": "vllm_pip_packages", "existing": str(install.existing_path)}
        origin = origins.get(source, "its official wheel" if made.wheel else "its official archive")
        if made.build and source in ("release", "bundle"):
            origin = f"its {'bundled ' * (source == 'bundle')}source, which takes the host some minutes to build"
        if image:
            origin = f"the {'bundled ' * (source == 'bundle')}image {image[:-HIDDEN_DIGITS]}"
        is_unused = install.image and made.wheel and not image
        unused = " Set vllm_install_source to image to use vllm_image." if is_unused else ""
        if install.install_source != "auto" or not made.wheel:
            return f"{made} comes from {origin}.{unused}"
        verdict = "too old for its wheel" if is_too_old(glibc, made.wheel) else "new enough for it"
        return f"{made} comes from {origin}, because glibc {glibc} is {verdict} ({made.wheel['glibc']}).{unused}"

    def _uploads(self, bundle: Bundle, wanted: Installation, overlay: Overlay) -> Iterator[Upload]:
        if wanted["archive"]:
            files = [bundle.manifest["sources"][wanted["archive"]]]
            yield {"name": wanted["runtime"], "folder": str(source_folder(bundle.root)), "files": files}
            return
        held, root = bundle.platform(self.system, self.install.version), bundle.root
        if "image" in held:
            folder = image_folder(root, self.arch, held["image"]["reference"])
            yield {"name": wanted["runtime"], "folder": str(folder), "files": held["image"]["files"]}
        owner = wanted["overlay"] if "image" in held else wanted["runtime"]
        yield {"name": owner, "folder": str(wheel_folder(root, self.system)), "files": held["wheels"]}
        if overlay["requirements"]:
            folder, wheels = addon_folder(root, self.system, overlay["key"]), bundle.addon_wheels(self.system, overlay)
            yield {"name": wanted["overlay"], "folder": str(folder), "files": wheels}


def overlay_name(runtime: str, kind: Kind, overlay: Overlay, install: Install) -> str:
    code = {path: meaning_of(path, text) for path, text in overlay["code"].items()}
    # An image takes neither the operator's packages nor a unit's command by itself.
    for_an_image = [install.extra_packages, meaning_of(".py", launcher_text())] if kind == "image" else []
    return f"overlay-{overlay['key']}-{_digest([runtime, overlay['requirements'], code, *for_an_image])}"


def require_todays_code(record: Record, name: str, install: Install) -> None:
    """For a run that starts our programs in what a deploy has installed."""
    uses, overlay = record["uses"][name], overlay_of(record["plan"]["services"][name])
    if uses["overlay"] != overlay_name(uses["runtime"], uses["kind"], overlay, install):
        text = f"The service {name} was installed by another version of the collection, or with other packages."
        raise Refusal("not_deployed", f"{text} Run deploy first.")


def due_installations(installations: Iterable[Installation], survey: Survey) -> list[Installation]:
    """Each once, and with the uploads of only those folders that are still to be made."""
    whole, due = set(survey["runtimes"]), []
    for wanted in installations:
        if missing := {wanted["runtime"], wanted["overlay"]} - whole:
            due.append(wanted | {"uploads": [upload for upload in wanted["uploads"] if upload["name"] in missing]})
            whole |= missing
    return due


def installation_notes(installations: Mapping[str, Installation], survey: Survey) -> Iterator[str]:
    deployed = survey["record"]["uses"] if survey["record"] else {}
    yield from dict.fromkeys(wanted["reason"] for wanted in installations.values())
    for name, wanted in installations.items():
        if name in deployed and deployed[name]["overlay"] != wanted["overlay"]:
            part = "runtime" if deployed[name]["runtime"] != wanted["runtime"] else "overlay, on the same runtime"
            yield f"The service {name} gets a new {part}, so its replicas restart in turn."


def _digest(contents: object) -> str:
    return fingerprint([json.dumps(contents)])[:8]

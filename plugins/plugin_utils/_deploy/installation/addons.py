"""Which installations a host's services need. Each is named by what goes into it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ....module_utils._base.paths import fingerprint
from ....module_utils._contracts.install import Addon, AddonOrigin, Runtime
from ....module_utils._contracts.plan import Service
from ....module_utils._contracts.survey import Platform, Survey
from ..._base.meaning import code_in
from ..._base.refusal import Refusal
from ..._bundle.bundle import Bundle, addon_folder
from ..._engines.hosting import Program, Recipe
from ..._engines.registry import find_engine, find_recipe, recipe_of
from ..._settings.variables import Install, Variables
from .runtime import runtime_spec


@dataclass(frozen=True)
class Installations:
    # None if no service that was planned runs on it.
    runtime: Runtime | None
    # By service.
    addons: Mapping[str, Addon]

    def lacking_addons(self, survey: Survey) -> list[Addon]:
        return list({one["id"]: one for one in self.addons.values() if one["id"] not in survey["runtimes"]}.values())


def installations_for(
    services: Mapping[str, Service], install: Install, platform: Platform, arch: str, bundle: Bundle | None
) -> Installations:
    recipes = {name: recipe_of(service) for name, service in services.items()}
    runtime = runtime_spec(install, platform, arch, bundle) if any(map(_needs_runtime, recipes.values())) else None
    system, bundle = f"{platform['name']}-{arch}", bundle if install.install_source == "bundle" else None
    addons = {name: _addon(recipe, runtime, install, system, bundle) for name, recipe in recipes.items() if recipe}
    return Installations(runtime, addons)


def addon_origin(key: str, variables: Variables) -> AddonOrigin:
    recipe, install = find_recipe(key), variables.install
    is_mirror = install.release_url != Install().release_url
    # Where a service of the host runs on the runtime, the checksum is that of the runtime's wheel.
    engines = (find_engine(variables.service_settings(name).engine) for name in variables.choices)
    is_alone = not any(_needs_runtime(engine.recipe(has_disk_cache=False)) for engine in engines)
    return {
        "release_url": recipe.program.release_url if recipe.program and not is_mirror else install.release_url,
        "release_sha256": install.release_sha256 if is_alone else None,
        "requirements": recipe.requirements,
        "code": recipe.code,
        "check": recipe.check,
        "logs": recipe.logs,
    }


def os_packages(addons: list[Addon], platform: Platform) -> list[str]:
    programs = filter(None, (find_recipe(addon["recipe"]).program for addon in addons))
    return [name for program in programs for name in program.os_packages.get(platform["family"] or "", ())]


def existing_problems(installations: Installations, survey: Survey) -> Iterator[tuple[str, str]]:
    runtime, wanted = installations.runtime, []
    if runtime and runtime["existing_path"]:
        wanted.append((runtime["existing_path"], "vllm", "a virtual environment with vLLM"))
    for addon in installations.addons.values():
        if addon["existing_path"] and (program := find_recipe(addon["recipe"]).program):
            wanted.append((addon["existing_path"], program.name, f"an installation of {addon['name']}"))
    for folder, name, kind in wanted:
        if problem := survey["existing_problems"].get(name, f"{folder}/bin/{name} does not exist"):
            yield "existing_path", f"vllm_existing_path must be {kind}, but {problem}."


def _needs_runtime(recipe: Recipe | None) -> bool:
    return not (recipe and recipe.program)


def _addon(recipe: Recipe, runtime: Runtime | None, install: Install, system: str, bundle: Bundle | None) -> Addon:
    archive, existing = _program_source(recipe, recipe.program, install, system) if recipe.program else (None, None)
    base = runtime["id"] if runtime and _needs_runtime(recipe) else None
    code = {path: code_in(text) for path, text in recipe.code.items() if path.endswith(".py")}
    digest = fingerprint([json.dumps([base, archive, existing, recipe.requirements, code])])
    return {
        "id": f"{recipe.key}-{recipe.version}-{digest[:8]}",
        "recipe": recipe.key,
        "name": recipe.title,
        "runtime": base,
        "archive": archive,
        "existing_path": existing,
        "bundled_in": str(addon_folder(bundle.root, system, recipe.key)) if bundle else None,
        "wheels": bundle.addon_wheels(system, recipe) if bundle else [],
    }


def _program_source(recipe: Recipe, program: Program, install: Install, system: str) -> tuple[str | None, str | None]:
    """The archive, or the folder that has it already."""
    if install.install_source == "existing" and install.existing_path:
        return None, install.existing_path
    fix = f"Set vllm_install_source to existing, and vllm_existing_path to the folder that has bin/{program.name}."
    if install.install_source != "release":
        text = (
            f"vllm_install_source is {install.install_source}, but {recipe.title} comes from its release or a folder."
        )
        raise Refusal("invalid_setting", f"{text} {fix}")
    if system not in program.archives:
        text = f"{recipe.title} has no archive for {system}, only for {', '.join(program.archives)}."
        raise Refusal("no_wheel", f"{text} Install it yourself. {fix}")
    return program.archives[system], None

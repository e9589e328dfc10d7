"""Adds to a bundle the source of the engines that hosts build for themselves. One archive serves every platform."""

from __future__ import annotations

from ...module_utils._base.downloads import environment
from ...module_utils._base.system import make_folder
from ...module_utils._install.archive import download_archive
from .._engines.hosting import ANY_SYSTEM, Distribution
from .bundle import damaged_files, source_folder, write_manifest
from .gatherer import Gatherer
from .sources import distributions_of, release_origin


class SourceGatherer(Gatherer):
    def is_due(self) -> bool:
        return bool(self._lacking())

    def gather(self) -> None:
        make_folder(source_folder(self.root))
        for name, made in self._lacking().items():
            self.progress(f"downloading {made}")
            (url, expected), file = release_origin(made, self.variables), source_folder(self.root) / name
            found = download_archive(url, name, file, expected, environment(self.variables.install.download_env))
            entry = self.manifest.setdefault("sources", {})
            entry[name] = {"path": name, "size": file.stat().st_size, "sha256": found}
            write_manifest(self.root, self.manifest)

    def _lacking(self) -> dict[str, Distribution]:
        held, folder = self.manifest.get("sources", {}), source_folder(self.root)
        built = {made.archives[ANY_SYSTEM]: made for made in distributions_of(self.variables) if made.build}
        whole = [name for name in built.keys() & held.keys() if not damaged_files(self.cache, folder, [held[name]])]
        return {name: made for name, made in built.items() if name not in whole}

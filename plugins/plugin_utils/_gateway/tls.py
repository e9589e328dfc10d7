"""The certificate of a gateway that listens beyond loopback and has none of the operator's."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from .._base.certificates import chain_facts, self_signed
from .._base.run_cache import RunCache
from .._settings.gateway import GatewaySettings


@dataclass(frozen=True)
class Certifier:
    """A new certificate's key waits in the run's private folder, since a plan must hold no secret."""

    cache: RunCache
    host: str
    address: str

    def completed(self, gateway: str, settings: GatewaySettings, installed: str, *names: str | None) -> GatewaySettings:
        """Clients trust the ``installed`` one, so that stays until it expires. Its key stays on the host."""
        if not settings.needs_own_certificate:
            return settings
        if not installed or chain_facts(installed)["expires"] < time.time():
            known_as = [self.host, self.address, *filter(None, names), settings.bind_address, "localhost", "127.0.0.1"]
            installed = self.cache.get(["certificate", self.host, gateway], lambda: self._issue(known_as))
        return self.with_certificate(settings, installed)

    def with_certificate(self, settings: GatewaySettings, certificate: str) -> GatewaySettings:
        key = self.cache.get(["key", certificate], lambda: None)
        return settings.model_copy(update={"tls_certificate": certificate, "tls_key": key})

    def for_peers(self, installed: str | None) -> tuple[str, str | None]:
        """The certificate; and if it is new, the text of the file that holds it with its key."""
        if installed and chain_facts(installed)["expires"] > time.time():
            return installed, None
        certificate = self.cache.get(["certificate", self.host, "peers"], lambda: self._issue([]))
        return certificate, certificate + self.cache.get(["key", certificate], str)

    def _issue(self, names: Sequence[str]) -> str:
        certificate, key = self_signed(names)
        self.cache.get(["key", certificate], lambda: key)
        return certificate

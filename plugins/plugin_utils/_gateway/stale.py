"""Which hosts are behind their fleet gateway in keys or model, and so would answer some requests wrongly."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils._contracts.gateway import Listener, Member, Offer
from .._settings.teams import SECOND_KEY


def with_old_models(offers: Mapping[str, Offer], members: Mapping[str, Member]) -> list[str]:
    """Of the hosts that offer one name, those that have missed a run, and whose model none of the others has."""
    current = {offer["model"] for host, offer in offers.items() if "missed_a_run" not in members[host]}
    if not current or None in current:
        return []
    return [host for host, offer in offers.items() if offer["model"] not in (None, *current)]


def refused_keys(gateway: Listener, host: Listener, names: Collection[str]) -> set[str]:
    """The labels of the keys that the gateway lets use one of those names, and the host does not."""

    def allowed(listener: Listener, label: str) -> set[str]:
        rules = listener.get("teams", {}).get(label.removesuffix(SECOND_KEY), {})
        return set(names).intersection(rules.get("models", names))

    if not host["key_ids"] or all(gateway.get(part) == host.get(part) for part in ("key_ids", "teams")):
        return set()
    theirs = {key_id: label for label, key_id in host["key_ids"].items()}
    return {
        label
        for label, key_id in gateway["key_ids"].items()
        if allowed(gateway, label) - (allowed(host, theirs[key_id]) if key_id in theirs else set())
    }

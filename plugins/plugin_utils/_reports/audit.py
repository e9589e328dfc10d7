"""An audit's files and its terminal text, from what each machine has read of itself."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone

from cryptography.hazmat.primitives import hashes

from ...module_utils._base.paths import fingerprint
from ...module_utils._base.system import to_json
from ...module_utils._contracts.gateway import CertificateFacts
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.reports import (
    AUDIT_FORMAT_VERSION,
    AuditedGateway,
    AuditFile,
    CertificateReport,
    GatewayAuditReport,
    HostAudit,
    HostAuditReport,
)
from ...module_utils._gateway.listener import host_and_port
from .._base.certificates import WARNING_DAYS, chain_facts, read_certificates
from .cyclonedx import bill, installation_component, system_component
from .output import columns, file_stem, grouped, some_hosts

BILL_SUFFIX = ".cdx.json"


def audit_files(found: Mapping[str, HostAudit], unread: Mapping[str, str]) -> tuple[AuditFile, dict[str, RawJson]]:
    """audit.json, and each distinct bill by its file's name."""
    components: dict[str, RawJson] = {}
    hosts: dict[str, HostAuditReport] = {}

    def file_of(component: RawJson) -> str:
        title = file_stem(f"{component['name']}-{component['version']}")
        name = f"{title}-{fingerprint([to_json(component)])[:8]}{BILL_SUFFIX}"
        components[name] = component
        return name

    for host, audit in found.items():
        files = ((file_of(installation_component(one)), one["services"]) for one in audit["installations"])
        gateways = {name: _gateway(gateway) for name, gateway in audit["gateways"].items()}
        hosts[host] = {
            "system": file_of(system_component(audit["system"])),
            "services": {service: file for file, services in files for service in services},
            "listeners": audit["listeners"],
            "gateways": gateways,
            "differences": list(dict.fromkeys(_differences(audit))),
            "notes": list(dict.fromkeys([*audit["notes"], *_expiries(gateways)])),
        }
    users = {
        name: [host for host, own in hosts.items() if name in (own["system"], *own["services"].values())]
        for name in sorted(components)
    }
    document: AuditFile = {
        "format_version": AUDIT_FORMAT_VERSION,
        "date": _date(time.time()),
        "ok": not (unread or any(host["differences"] for host in hosts.values())),
        "bills": users,
        "hosts": hosts,
        "unread": dict(unread),
    }
    return document, {name: bill(components[name], users[name], document["date"]) for name in users}


def audit_text(document: AuditFile) -> str:
    hosts = document["hosts"]
    bills = [[name, some_hosts(users)] for name, users in document["bills"].items()]
    sections = {
        "Listeners": {name: list(_listeners(host)) for name, host in hosts.items()},
        "Certificates and keys": {name: list(_credentials(host)) for name, host in hosts.items()},
        "Notes": {name: host["notes"] for name, host in hosts.items()},
        "Differences from the record": {name: host["differences"] for name, host in hosts.items()},
        "Not audited": {name: [reason] for name, reason in document["unread"].items()},
    }
    texts = ["\n".join([f"{title}:", *lines]) for title in sections if (lines := grouped(sections[title]))]
    verdict = ["Nothing differs from the record."] * document["ok"]
    return "\n\n".join([columns(("BILL OF MATERIALS", "HOSTS"), bills), *texts, *verdict])


def _differences(audit: HostAudit) -> Iterator[str]:
    for installation in audit["installations"]:
        yield from (f"In {own['path']}: {one['text']}" for own in installation["folders"] for one in own["differences"])
        yield from (text for model in installation["models"] for text in model["differences"])
    yield from audit["differences"]
    for name, gateway in audit["gateways"].items():
        if gateway["recorded_certificate"] not in (None, _facts("\n".join(gateway["certificates"].get("server", ())))):
            yield f"The {name}'s certificate is not the one in the record."


def _facts(text: str) -> CertificateFacts | None:
    try:
        return chain_facts(text)
    except ValueError:
        return None


def _gateway(gateway: AuditedGateway) -> GatewayAuditReport:
    certificates: list[CertificateReport] = []
    for use, text in ((use, text) for use, texts in gateway["certificates"].items() for text in texts):
        if facts := _facts(text):
            certificate = read_certificates(text)[0]
            certificates.append(
                {
                    "use": use,
                    "subject": certificate.subject.rfc4514_string(),
                    "issuer": certificate.issuer.rfc4514_string(),
                    "names": facts["names"],
                    "starts": _date(facts["starts"]),
                    "expires": _date(facts["expires"]),
                    "sha256": certificate.fingerprint(hashes.SHA256()).hex(),
                }
            )
    return {
        "tls": gateway["tls"],
        "certificates": certificates,
        "key_labels": gateway["key_labels"],
        "revoked_keys": gateway["revoked_keys"],
    }


def _expiries(gateways: Mapping[str, GatewayAuditReport]) -> Iterator[str]:
    soon = _date(time.time() + WARNING_DAYS * 86400)
    for name, gateway in gateways.items():
        for one in (one for one in gateway["certificates"] if one["expires"] < soon):
            yield f"The {name}'s certificate for {one['subject']} ({one['use']}) is valid only until {one['expires']}."


def _listeners(host: HostAuditReport) -> Iterator[str]:
    for one in host["listeners"]:
        yield f"{host_and_port(one['address'], one['port'])} ({one['name'] or one['user'] or 'another program'})"


def _credentials(host: HostAuditReport) -> Iterator[str]:
    for name, gateway in host["gateways"].items():
        own = {one["use"]: one for one in reversed(gateway["certificates"])}
        shown = own.get("served") or own.get("server") if gateway["tls"] else None
        yield f"The {name} serves " + (f"HTTPS, until {shown['expires'][:10]}." if shown else "plain HTTP.")
        labels = ", ".join(gateway["key_labels"])
        yield f"The {name} has the keys {labels}." if labels else f"The {name} has no keys."


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"

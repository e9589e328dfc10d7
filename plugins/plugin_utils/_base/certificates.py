"""Reads certificates, and finds what would make a client refuse one."""

from __future__ import annotations

import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone

from cryptography import x509

from ...module_utils._contracts.gateway import CertificateFacts

PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
ANY_BLOCK = re.compile(r"[\ufeff\s]*(-----BEGIN [A-Z ]+-----)([A-Za-z0-9+/=\s]*)(-----END [A-Z ]+-----)")
WARNING_DAYS = 30
DAY = 86400
HANDSHAKE_FLIGHTS = 3


def tidy_pem(text: str) -> str:
    """YAML folds and indents PEM text, and OpenSSL reads it only in lines that start at the margin."""

    def in_lines(block: re.Match[str]) -> str:
        lines = re.findall(".{1,64}", "".join(block[2].split()))
        return "\n".join([*[""] * bool(block.start()), block[1], *lines, block[3]])

    return ANY_BLOCK.sub(in_lines, text)


def read_certificates(text: str) -> list[x509.Certificate]:
    with suppress(ValueError):
        if certificates := [x509.load_pem_x509_certificate(block.encode()) for block in PEM.findall(text)]:
            return certificates
    raise ValueError("its certificate cannot be read. Give the whole PEM text")


def chain_facts(text: str) -> CertificateFacts:
    chain = read_certificates(text)
    return {
        "names": _names(chain[0]),
        "starts": max(_seconds(certificate, "not_valid_before") for certificate in chain),
        "expires": min(_seconds(certificate, "not_valid_after") for certificate in chain),
    }


def last_expiry(authorities: str) -> int:
    return max(_seconds(certificate, "not_valid_after") for certificate in read_certificates(authorities))


def date_of(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"


def expiry_warnings(variable: str, expires: int, now: float) -> Iterator[str]:
    if now <= expires < now + WARNING_DAYS * DAY:
        yield f"{variable} expires on {date_of(expires)}. Deploy a new one before then."


def server_context(certificate: str, key: str) -> ssl.SSLContext | None:
    """None unless the key belongs to the first certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(f"{certificate}\n{key}\n")
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            return None
    return context


def distrust(server: ssl.SSLContext, authorities: str, name: str) -> str | None:
    """Why a client with those authorities would refuse that server under that name. It shakes hands in memory."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        client.load_verify_locations(cadata="\n".join(PEM.findall(authorities)))
        ends = client.wrap_bio(to_client, to_server, server_hostname=name), server.wrap_bio(to_server, to_client, True)
        for end in ends * HANDSHAKE_FLIGHTS:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except (ssl.SSLError, ValueError) as error:
        return str(getattr(error, "verify_message", error)).rstrip(".")
    return None


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        other = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return [str(item.value) for item in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return [*other.get_values_for_type(x509.DNSName), *map(str, other.get_values_for_type(x509.IPAddress))]


def _seconds(certificate: x509.Certificate, field: str) -> int:
    """cryptography has the fields with a time zone from version 42 on, and warns of the others."""
    moment: datetime = getattr(certificate, f"{field}_utc", None) or getattr(certificate, field)
    return int(moment.replace(tzinfo=timezone.utc).timestamp())

"""Reads certificates, and finds what would make a client refuse one."""

from __future__ import annotations

import re
import secrets
import ssl
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...module_utils._contracts.gateway import CertificateFacts

PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
ANY_BLOCK = re.compile(r"[\ufeff\s]*(-----BEGIN [A-Z ]+-----)([A-Za-z0-9+/=\s]*)(-----END [A-Z ]+-----)")
WARNING_DAYS = 30
DAY = 86400
HANDSHAKE_FLIGHTS = 3
# A gateway's own certificate has a name of its own under this, by which it is known wherever its host moves.
OWN_DOMAIN = ".cpuserve.invalid"
# Clients are given the file by hand, and each would be cut off by a renewal.
OWN_DAYS = 3650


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


def self_signed(names: Iterable[str]) -> tuple[str, str]:
    """A certificate and its key, as PEM text. It is no authority, so a stolen key can vouch for no other host."""
    key, own, now = (
        ec.generate_private_key(ec.SECP256R1()),
        secrets.token_hex(8) + OWN_DOMAIN,
        datetime.now(timezone.utc),
    )
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, own)])
    span = now - timedelta(days=1), now + timedelta(days=OWN_DAYS)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(span[0]).not_valid_after(span[1])
    for extension in (
        x509.SubjectAlternativeName([entry for name in dict.fromkeys([own, *names]) for entry in _as_entries(name)]),
        x509.BasicConstraints(ca=False, path_length=None),
        x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH, x509.oid.ExtendedKeyUsageOID.CLIENT_AUTH]),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(), private.decode()


def _as_entries(name: str) -> list[x509.GeneralName]:
    """None for what no client could call, such as 0.0.0.0 or an inventory name with a space."""
    try:
        return [] if ip_address(name).is_unspecified else [x509.IPAddress(ip_address(name))]
    except ValueError:
        return [x509.DNSName(name)] if re.fullmatch(r"[\w.-]+", name, re.ASCII) else []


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

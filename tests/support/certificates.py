"""Certificates as the inventory gives them."""

import trustme


def authority_of(bench):
    return trustme.CA.from_pem((bench.folder / "ca.pem").read_bytes(), (bench.folder / "ca.key").read_bytes())


def pair(authority, *names, prefix="", **options):
    issued = authority.issue_cert(*names, **options)
    return {
        f"{prefix}tls_certificate": issued.cert_chain_pems[0].bytes().decode(),
        f"{prefix}tls_key": issued.private_key_pem.bytes().decode(),
    }

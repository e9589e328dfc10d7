"""A certificate or an authority that would cut clients off is refused before any host gets it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme

from support.certificates import authority_of, pair

EVERYONE = ("door", "one", "two", "three")
pytestmark = pytest.mark.usefixtures("load")


def give_certificates(ops, authority, **options):
    with ops.edited_inventory() as inventory:
        for group in inventory["children"].values():
            for name, own in group["hosts"].items():
                own |= pair(authority, name, ops.bench.container(name).address, prefix="vllm_", **options)


def test_a_wrong_authority_with_a_limit_on_the_gateway(ops):
    with ops.changing_nothing("door"):
        wrong = trustme.CA().cert_pem.bytes().decode()
        ops.fail("would refuse the certificate of one", "deploy", "--limit", "door", vllm_gateway_ca=wrong)


def test_an_expired_certificate(ops):
    give_certificates(ops, authority_of(ops.bench), not_after=datetime(2020, 1, 1, tzinfo=UTC))
    with ops.changing_nothing(*EVERYONE):
        for playbook in ("plan", "deploy"):
            ops.fail("vllm_tls_certificate expired on 2020-01-01", playbook)


def test_certificates_from_an_authority_that_the_gateway_does_not_know(ops):
    give_certificates(ops, trustme.CA())
    with ops.changing_nothing(*EVERYONE):
        ops.fail("door would refuse the certificate of one", "deploy", "--limit", "one")


def test_one_that_expires_soon_is_deployed_with_a_warning(ops):
    give_certificates(ops, authority_of(ops.bench), not_after=datetime.now(UTC) + timedelta(days=9))
    assert "vllm_tls_certificate expires on" in ops.play("deploy").output
    warnings = ops.play("status").output.split("Warnings:")[1:]
    assert ["vllm_tls_certificate expires on" in text for text in warnings] == [True, True]


def test_the_hosts_move_to_another_authority(ops):
    other = trustme.CA()
    with ops.edited_inventory() as inventory:
        for name, own in inventory["children"]["vllm"]["hosts"].items():
            own |= pair(other, name, ops.bench.container(name).address, prefix="vllm_")
    ops.play("deploy", vllm_gateway_ca=other.cert_pem.bytes().decode())
    ops.inventory = ops.bench.inventory
    ops.play("deploy")
    assert ops.host("door").file("/etc/cpuserve/fleet-gateway/ca.pem").content_string == Path(ops.ca).read_text()

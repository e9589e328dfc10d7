"""Audits of one host that is its own fleet gateway too: as the last release left it, and as today's does."""

import hashlib
import ssl

import pytest

from lab import released
from lab.benches import API_KEY, BENCHES
from support import audits
from support.operator import Operator

pytestmark = pytest.mark.long
HOST, FLEET_PORT, PASSWORD = "boxed", 8443, "index-password-52c1"
BENCH = BENCHES["standin-image"]
MIRROR = BENCH.mirror.replace("//", f"//ops:{PASSWORD}@")


@pytest.fixture(scope="module")
def ops():
    with BENCH.running():
        ops = Operator(BENCH)
        with ops.edited_inventory() as inventory:
            own = inventory["children"]["vllm"]["vars"]
            for name in ("vllm_image", "vllm_registry_username", "vllm_registry_password"):
                del own[name]
            own |= {"vllm_install_source": "pip", "vllm_gateway_port": FLEET_PORT, "vllm_replicas": 1}
            own["vllm_download_env"]["PIP_INDEX_URL"] = f"{MIRROR}/{released.INDEX.name}"
            inventory["children"]["vllm_gateway"] = {"hosts": {HOST: None}}
        yield ops


def audit(ops):
    """The host's part of the report, and the bill of its installation."""
    run = ops.attempt(audits.documented_playbook(), "-vvv")
    report, bills = audits.read(BENCH.folder)
    own = report["hosts"][HOST]
    assert (run.status == 0) == report["ok"] == (own["differences"] == [])
    said = run.output + audits.all_text(BENCH.folder)
    assert [secret for secret in (PASSWORD, API_KEY[:12], "PRIVATE KEY") if secret in said] == []
    return own, bills[own["services"]["default"]]


def test_what_the_last_release_installed_is_intact_until_a_file_is_edited(ops):
    old = Operator(BENCH, released.ENVIRONMENT)
    old.inventory = ops.inventory
    released.offer_released_engine()
    try:
        old.play("deploy")
    finally:
        released.offer_current_engine()
    own, bill = audit(ops)
    assert (own["differences"], audits.named(bill, "vllm")["version"]) == ([], "0.32.0+cpu")
    assert own["gateways"].keys() == {"gateway", "fleet-gateway"}
    ops.host(HOST).check_output(
        "sh -c %s", "echo >> $(ls /opt/cpuserve/runtimes/*/venv/lib/*/site-packages/vllm/engine.py)"
    )
    (difference,) = audit(ops)[0]["differences"]
    assert "A file of the package vllm was changed" in difference


def test_the_operators_own_environment_and_both_gateways_over_tls(ops):
    host = ops.host(HOST)
    uv = host.check_output("find /opt/cpuserve/tools -type f -name 'uv*'").split()[0]
    install = f"{uv} pip install --no-cache --python=/srv/own --default-index={BENCH.mirror}/simple"
    host.check_output("sh -ec %s", f"{uv} venv --no-cache --python=/usr/bin/python3 /srv/own; {install} vllm")
    own_venv = {"vllm_install_source": "existing", "vllm_existing_path": "/srv/own"}
    ops.play("deploy", vllm_allow_plain_http=False, vllm_allow_downtime=True, **own_venv)
    with ops.changing_nothing(HOST):
        own, bill = audit(ops)
    assert (own["differences"], [one["name"] for one in audits.parts(bill, "pypi")]) == ([], ["setuptools", "vllm"])
    for name, port in (("gateway", 8000), ("fleet-gateway", FLEET_PORT)):
        served = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((BENCH.containers[0].address, port)))
        assert own["gateways"][name]["certificates"][0]["sha256"] == hashlib.sha256(served).hexdigest()
        assert {"address": "0.0.0.0", "port": port, "user": "cpuserve-gateway", "name": name} in own["listeners"]

    host.check_output(f"{uv} pip uninstall --no-cache --python=/srv/own setuptools")
    host.check_output("sh -c %s", "echo >> /usr/bin/halog; cd /etc/cpuserve; cp gateway/tls.pem fleet-gateway/")
    ops.ask_haproxy(HOST, f"add map keys.map {hashlib.sha256(b'by hand').hexdigest().upper()} visitor", "fleet-gateway")
    differences = [text.rpartition(": ")[2] for text in audit(ops)[0]["differences"]]
    assert differences == [
        "The package setuptools 78.1.1 was removed.",
        "/usr/bin/halog.",
        "A file in /etc/cpuserve/fleet-gateway was changed, added or removed.",
        "The fleet-gateway shows another certificate than the one in its files.",
        "The key visitor in the running fleet-gateway is not in the record.",
        "The fleet-gateway's certificate is not the one in the record.",
    ]

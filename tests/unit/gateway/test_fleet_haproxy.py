"""Real HAProxy with a fleet gateway's files, in front of made-up hosts and a DNS server on loopback."""

import http.client
import json
import os
import signal
import socket
import socketserver
import ssl
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from ansible_collections.cpuserve.llm.plugins.module_utils._system import names
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from support import local
from support.gateways import KEY, gateway, member
from support.servers import host, serving


class Dns(socketserver.BaseRequestHandler):
    """Gives the server's one address for engines.lab.test, and denies all else."""

    def handle(self):
        query, channel = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        known = self.server.address and question.startswith(b"\7engines\3lab\4test\0")
        has_answer = bool(known) and question.endswith(b"\0\1\0\1")
        header = query[:2] + bytes([0x81, 0x80 if known else 0x83, 0, 1, 0, has_answer, 0, 0, 0, 0])
        record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(self.server.address) if has_answer else b""
        channel.sendto(header + question + record, self.client_address)


@contextmanager
def fleet(members, edit=str, **settings):
    built = gateway(members, bind_address="127.0.0.1", port=local.free_port(), **settings)
    files = built.files() | {"haproxy.cfg": edit(built.files()["haproxy.cfg"])}
    edited = SimpleNamespace(name=built.name, listener=built.listener, files=lambda: files)
    with tempfile.TemporaryDirectory() as folder, local.haproxy(edited, Path(folder)) as process:
        yield SimpleNamespace(port=built.listener["port"], pid=process.pid)


def post(front, path="/v1/chat/completions"):
    connection = http.client.HTTPConnection("127.0.0.1", front.port, timeout=30)
    connection.request("POST", path, '{"model": "m"}', {"Authorization": f"Bearer {KEY}", "Host": "llm.example.org"})
    return connection.getresponse()


def test_a_hosts_certificate_is_checked_by_its_own_name_and_not_by_the_clients_host_header():
    authority, context, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), host()
    authority.issue_cert("h").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    secure = member(address="127.0.0.1", port=server.server_port)
    secure["listener"]["tls"] = True

    def as_from_3_3(config):
        return config.replace("default-server ", "default-server sni req.hdr(host),field(1,:) ")

    def without_our_name(config):
        return as_from_3_3(config).replace(" sni str(h)", "")

    with serving(server):
        for edit, status in ((as_from_3_3, 200), (without_our_name, 503)):
            with fleet({"h": secure}, edit, ca=authority.cert_pem.bytes().decode()) as front:
                assert post(front).status == status


def test_a_request_that_a_host_turns_away_is_sent_again():
    with serving(host()) as server, fleet({"h": member(address="127.0.0.1", port=server.server_port)}) as front:
        server.statuses.append(503)
        assert (post(front).status, server.statuses) == (200, [])


def test_a_worker_that_is_being_replaced_still_reports_its_hosts_health():
    with serving(host()) as server, fleet({"h": member(address="127.0.0.1", port=server.server_port)}) as front:
        connection = http.client.HTTPConnection("127.0.0.1", front.port, timeout=30)
        connection.request("GET", "/health")
        assert connection.getresponse().read() == b"ok"
        os.kill(front.pid, signal.SIGUSR1)
        local.wait_until(lambda: not Endpoint.local(front.port).request("/health")[0])
        connection.request("GET", "/health")
        assert connection.getresponse().status == 200


def test_a_failed_connection_is_not_called_a_queue_timeout():
    def unchecked(config):
        return config.replace("default-server check ", "default-server no-check ")

    # Bound but not listening, so that no other test's server gets the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with fleet({"h": member(address="127.0.0.1", port=closed.getsockname()[1])}, unchecked) as front:
            assert json.load(post(front))["error"]["code"] == "connection_failed"


@pytest.fixture
def resolver(monkeypatch, tmp_path):
    """The machine's own lookups: name -> addresses, with a final dot for what DNS itself knows."""
    known = {}
    monkeypatch.setattr(names, "_addresses", lambda name: known.get(name, []))
    monkeypatch.setattr(names, "HOSTS", tmp_path / "hosts")
    monkeypatch.setattr(names, "RESOLV_CONF", tmp_path / "resolv.conf")
    names.HOSTS.write_text("192.0.2.9 pinned.lab.test # engines\n")
    names.RESOLV_CONF.write_text("search stale.test\nsearch other.test lab.test.\n")
    return known


def config_for(address):
    return gateway({"h": member(address=address)}).files()["haproxy.cfg"]


def test_a_host_is_followed_to_a_new_address_and_kept_while_dns_denies_it(resolver):
    resolver |= dict.fromkeys(("engines", "engines.lab.test."), ("127.0.0.2",))
    dns, port = socketserver.UDPServer(("127.0.0.1", 0), Dns), local.free_port()
    dns.address = "127.0.0.2"

    def on_loopback(config):
        """With no address at first, as when DNS was down at boot; and a hundred times as fast."""
        followed = names.follow_names(config, None)[0].replace("libc,none", "none").replace("resolve 5s", "resolve 50")
        return followed.replace("parse-resolv-conf", f"nameserver lab 127.0.0.1:{dns.server_address[1]}\n hold nx 300")

    members = {"h": member(address="engines", port=port)}
    old, new = host("127.0.0.2", port), host("127.0.0.3", port)
    with serving(dns), serving(old), serving(new), fleet(members, on_loopback) as front:
        assert post(front).headers["Reached-At"] == "127.0.0.2"
        dns.address = "127.0.0.3"
        local.wait_until(lambda: post(front).headers["Reached-At"] == "127.0.0.3")
        dns.address = None
        time.sleep(3)
        assert post(front).headers["Reached-At"] == "127.0.0.3"


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("192.0.2.1", {}),
        ("2001:db8::1", {}),
        ("unknown", {}),
        ("pinned.lab.test", {"pinned.lab.test": ["192.0.2.9"], "pinned.lab.test.": ["192.0.2.9"]}),
        ("printer.local", {"printer.local": ["192.0.2.7"]}),
        ("in-ldap", {"in-ldap": ["192.0.2.7"], "in-ldap.lab.test.": ["192.0.2.8"]}),
    ],
)
def test_an_address_that_is_not_from_dns_is_not_handed_to_it(resolver, name, known):
    resolver |= known
    assert names.follow_names(config_for(name), None)[0] == config_for(name)


def test_an_edit_to_the_hosts_file_shows_in_the_findings(resolver):
    findings = set()
    for address in ("192.0.2.9", "192.0.2.9", "192.0.2.10"):
        resolver["pinned.lab.test"] = [address]
        findings.add(names.follow_names(config_for("pinned.lab.test"), None)[1])
    assert len(findings) == 2


def test_a_deploy_while_dns_is_down_changes_nothing(resolver):
    resolver |= dict.fromkeys(("a.lab.test", "a.lab.test."), ("2001:db8::1", "192.0.2.1"))
    config, findings = names.follow_names(config_for("a.lab.test"), None)
    assert "a.lab.test:8000 resolvers dns resolve-prefer ipv6" in config
    resolver.clear()
    assert names.follow_names(config_for("a.lab.test"), findings) == (config, findings)

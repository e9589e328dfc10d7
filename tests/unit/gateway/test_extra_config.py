"""vllm_gateway_extra_config, on real HAProxy."""

import base64
import http.client
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.cpuserve.llm.plugins.action._gateway import ActionModule
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._base.system import file_diff
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway import files as installed
from ansible_collections.cpuserve.llm.plugins.module_utils._system.haproxy_check import complaints_about
from ansible_collections.cpuserve.llm.plugins.module_utils._system.names import SERVER
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.extra_config import (
    EXTRA_FILE,
    rejection_text,
    without_extra_lines,
)
from support import local
from support.deployment import deploy, survey
from support.gateways import KEY, gateway, member
from support.planning import Refusal

EVERYWHERE = {
    "global": "maxconnrate 500",
    "defaults": ["timeout tarpit 1s"],
    "frontend": "# for staff\n\nuse_backend staff if { req.hdr(x-team) -m str hunter2 }\n",
    "backend": ["http-request set-header X-Site hunter2"],
    "sections": "backend staff\n    http-request return status 218",
}


def with_extra(extra, **settings):
    return gateway({"a": member(address="127.0.0.1", port=1)}, gateway_extra_config=extra, **settings)


def complaints(extra):
    return complaints_about("haproxy", "haproxy.cfg", with_extra(extra).files())


def status(port, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST", "/v1/chat/completions", '{"model": "m"}', headers)
    return connection.getresponse().status


@pytest.mark.parametrize("rule", ["http-request return status 218", "use_backend staff"])
def test_an_added_rule_works_and_comes_after_the_key_check(rule):
    port = local.free_port()
    built = with_extra(EVERYWHERE | {"frontend": rule}, bind_address="127.0.0.1", port=port)
    # No host stands behind this gateway, so its health is made up.
    config = built.files()["haproxy.cfg"].replace("    acl any_health ", "    monitor-uri /health\n    acl any_health ")
    files = built.files() | {"haproxy.cfg": config}
    edited = SimpleNamespace(name=built.name, listener=built.listener, files=lambda: files)
    with tempfile.TemporaryDirectory() as folder, local.haproxy(edited, Path(folder)):
        assert (status(port), status(port, Authorization=f"Bearer {KEY}")) == (401, 218)


@pytest.mark.parametrize("extra", [EVERYWHERE, "# ours\nuserlist staff\n  user ann insecure-password hunter2\n"])
def test_both_forms_are_accepted_and_change_nothing_else(extra):
    plain, files = with_extra(None).files(), with_extra(extra).files()
    assert complaints(extra) == []
    assert "hunter2" in files["haproxy.cfg"]
    assert "hunter2" not in files["gateway.json"]
    diff = [file_diff(Path("/etc", name), plain.get(name), files[name]) for name in ("haproxy.cfg", "extra.json")]
    config, stored = without_extra_lines(diff)
    assert config["after"].rstrip() == config["before"].rstrip()
    assert stored == {"prepared": "vllm_gateway_extra_config changes; its content may be secret."}


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"frontend": ["# first", "http-requets deny"]}, "unknown keyword 'http-requets'"),
        ({"backend": "http-request set-header X 'hunter2"}, "[line 1 of backend]: unmatched quote"),
        ({"frontend": ["# first", "nonsense"]}, "[line 2 of frontend]"),
        ("backend b\n  balance nonsense", "[line 2 of sections]"),
        # HAProxy would run such a rule before the key check.
        ({"defaults": "http-request allow"}, "[line 1 of defaults]"),
    ],
)
def test_haproxys_complaint_names_the_variable_and_its_line(extra, words):
    text = rejection_text(with_extra(extra).files()["haproxy.cfg"], complaints(extra))
    assert "vllm_gateway_extra_config" in text
    assert words in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("http-request set-header X hunter2", "must start with a section"),
        (["hunter2"], "must be text with whole sections, or a map"),
        ({"frontent": "hunter2"}, "Did you mean frontend?"),
        ({"frontend": [{"hunter2": "x"}]}, "a list of lines"),
        ({"frontend": "acl a src ::1\nbackend hunter2"}, "Line 2 of vllm_gateway_extra_config.frontend starts a new"),
    ],
)
def test_a_value_of_the_wrong_shape_is_refused_without_being_repeated(extra, words):
    with pytest.raises(Refusal, match=words) as caught:
        with_extra(extra)
    assert "hunter2" not in caught.value.text


def test_an_edit_shows_in_the_listener_and_an_empty_value_does_not():
    assert with_extra({"global": "maxconnrate 5"}).listener != with_extra({"global": "maxconnrate 6"}).listener
    for empty in ("", {}, {"global": None}, "# nothing yet\n"):
        assert with_extra(empty).files() == with_extra(None).files()


class OnHost(ActionModule):
    """The action, with a map of file names to text in place of a host."""

    host = address = "gate"

    def __init__(self, files):
        self.files, self.read = files, []
        self.task_vars, self._task = {"groups": {}}, SimpleNamespace(check_mode=False, diff=False)

    def hosts_matching(self, pattern):
        return ["a"]

    def _execute_module(self, name, args, task_vars):
        self.read.append(Path(args["src"]).name)
        text = self.files.get(self.read[-1])
        return {"content": base64.b64encode(text.encode())} if text else {"failed": True}

    def call(self, module, args):
        return {"complaints": complaints_about("haproxy", "haproxy.cfg", args["files"]), "distrusted": {}}

    def run_job(self, module, args):
        files = args["installation"]["files"]
        self.files = {name: self.files[name] if text is None else text for name, text in files.items()}
        return {"diff": []}

    def update_routes(self):
        found = survey(gateways={"gateway": None, "fleet-gateway": json.loads(self.files["gateway.json"])})
        self.act(
            {
                "name": "fleet-gateway",
                "survey": found,
                "fleet": {"plans": {}, "done": {}, "contacts": {}, "checked": {}},
            }
        )


@pytest.mark.parametrize(("extra", "read"), [(EVERYWHERE, ["extra.json"]), (None, [])])
def test_an_update_of_the_routes_keeps_the_deployed_value(extra, read):
    host = OnHost(with_extra(extra).files())
    host.update_routes()
    assert (host.files, host.read) == (with_extra(extra).files(), read)


def test_a_deployed_value_that_was_lost_is_not_silently_dropped():
    with pytest.raises(OperatorError, match="is missing or damaged"):
        OnHost(with_extra(EVERYWHERE).files() | {"extra.json": ""}).update_routes()


def test_a_rollback_or_a_restart_keeps_the_deployed_value_and_a_deploy_removes_it():
    host, variables = OnHost({}), {"gateway_extra_config": EVERYWHERE}
    planned = deploy(**variables) | {"address": "here"}
    host.act({"name": "gateway", "planned": planned, "variables": variables})
    deployed = host.files
    host.act({"name": "gateway", "planned": planned | {"keeps_gateway": True}, "variables": {}})
    assert (host.files, "hunter2" in deployed["haproxy.cfg"]) == (deployed, True)
    host.act({"name": "gateway", "planned": deploy() | {"address": "here"}, "variables": {}})
    assert "hunter2" not in "".join(host.files.values())


def test_the_operators_own_servers_get_no_dns_options():
    config = with_extra("backend audit\n    server log audit.lab.test:514").files()["haproxy.cfg"]
    assert [match[2] for match in SERVER.finditer(config)] == ["127.0.0.1"]


def test_other_users_of_the_host_cannot_read_the_operators_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(installed.paths, "GATEWAY_USER", None)
    installed.write(tmp_path, {"haproxy.cfg": "lines", EXTRA_FILE: "lines", "gateway.json": "{}"})
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_mode & 0o004] == ["gateway.json"]

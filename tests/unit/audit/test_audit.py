"""Audits of hosts' files, with virtual environments that the real uv has made and changed."""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import trustme

from ansible_collections.cpuserve.llm.plugins.module_utils._audit import gateways, host, system
from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.system import to_json
from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.reports import AuditFile
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway import files
from ansible_collections.cpuserve.llm.plugins.module_utils._install.contents.comparison import differences, inferred
from ansible_collections.cpuserve.llm.plugins.module_utils._install.contents.listing import Tree
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.audit import audit_files, audit_text
from lab import models
from support import audits, released
from support.local import free_port
from support.plays import run_plays
from support.typed import as_typed

SITE = f"venv/lib/python3.{sys.version_info.minor}/site-packages"
PASSWORD = "index-password-77"


def uv(folder, *words):
    command = [Path(sys.executable).with_name("uv"), *words, "--quiet", "--no-cache", "--offline", "--no-config"]
    return subprocess.check_output(command, env={"VIRTUAL_ENV": folder / "venv"}, text=True)


def install(folder, name, version):
    info = f"{name}-{version}.dist-info"
    contents = {
        f"{name}/__init__.py": f"VERSION = '{version}'",
        f"{name}/only_in_{version}.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\nLicense-Expression: MIT\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    sums = {path: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for path, text in contents.items()}
    rows = [f"{path},sha256={sums[path].decode().rstrip('=')},{len(contents[path])}\n" for path in contents]
    with zipfile.ZipFile(wheel := folder.parent / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in (contents | {f"{info}/RECORD": f"{''.join(rows)}{info}/RECORD,,\n"}).items():
            archive.writestr(path, text)
    uv(folder, "pip", "install", wheel)
    wheel.unlink()


def make_runtime(folder):
    uv(folder, "venv", f"--python={sys.executable}", folder / "venv")
    for name in ("upgraded", "removed", "edited", "Left_Alone"):
        install(folder, name, "1")
    (folder / paths.COMPLETE).touch()
    return folder


def change_by_hand(folder):
    install(folder, "upgraded", "2")
    install(folder, "added", "3")
    uv(folder, "pip", "uninstall", "removed")
    (folder / SITE / "edited/__init__.py").write_text("VERSION = '9'")
    (folder / SITE / "edited/only_in_1.py").unlink()
    (folder / SITE / "hook\x1b.pth").write_text("import os")


FILE_CHANGES = {
    f"A file of the package edited was changed: {SITE}/edited/__init__.py.",
    f"A file of the package edited was removed: {SITE}/edited/only_in_1.py.",
}


@pytest.mark.parametrize("is_the_operators", [False, True])
def test_each_change_by_hand_is_named_once(tmp_path, is_the_operators):
    folder = make_runtime(tmp_path / "runtime")
    if is_the_operators:
        (folder / "venv").symlink_to((folder / "venv").rename(tmp_path / "theirs"))
    recorded = json.loads(to_json(Tree(folder, {}).contents(None)))
    subprocess.run([folder / "venv/bin/python", "-I", "-c", "import edited"], check=True)
    assert list(differences(recorded, Tree(folder, {}).contents(None))) == []
    change_by_hand(folder)
    assert sorted(text for _package, text in differences(recorded, Tree(folder, {}).contents(None))) == sorted(
        {
            "The package upgraded is 2, but 1 was installed.",
            "The package added 3 was added.",
            "The package removed 1 was removed.",
            f"A file was added: {SITE}/hook\\x1b.pth.",
            *FILE_CHANGES,
        }
    )


def test_without_a_record_the_packages_own_hashes_and_times_show_all_but_a_removal(tmp_path):
    folder = make_runtime(tmp_path / "runtime")

    def found():
        contents = (tree := Tree(folder, {})).contents(None)
        recorded = inferred(tree, contents, (folder / paths.COMPLETE).stat().st_mtime)
        return {text for _package, text in differences(recorded, contents)}

    assert found() == set()
    change_by_hand(folder)
    later = {"The package upgraded 2 was added.", "The package added 3 was added."}
    assert found() == {*later, f"A file was changed: {SITE}/hook\\x1b.pth.", *FILE_CHANGES}


@pytest.fixture
def boot(tmp_path, monkeypatch):
    """A release's host. Its gateway is not running, and no connection is made."""

    def booted(release, name="pair"):
        released.boot(release, tmp_path / "host", monkeypatch, name)
        monkeypatch.setattr(gateways, "_served_certificate", lambda _listener: None)
        monkeypatch.setattr(gateways.Haproxy, "workers", lambda _self: [])
        monkeypatch.setattr(host, "listening_sockets", list)
        monkeypatch.setattr(host, "changed_programs", lambda _system: [])
        monkeypatch.setattr(host.systemd, "own_drop_ins", lambda _unit: [])
        return configs.record_of(configs.linked(configs.CURRENT))

    return booted


def reported(**found):
    document, bills = audit_files(json.loads(json.dumps(found)), {})
    assert as_typed(document, AuditFile) == document
    return document, {name: audits.validated(to_json(bill)) for name, bill in bills.items()}


@pytest.mark.parametrize("release", released.RELEASES, ids=lambda folder: folder.name)
def test_an_earlier_releases_host_gets_a_bill_that_equals_uvs_list_and_holds_no_password(release, boot):
    folder = make_runtime(runtime_in(boot(release)))
    untouched = host.audit_host()
    change_by_hand(folder)
    origin = {"url": f"https://ops:{PASSWORD}@index.invalid/added.whl", "archive_info": {}}
    (folder / SITE / "added-3.dist-info/direct_url.json").write_text(json.dumps(origin))
    (folder / SITE / "trap.pth").write_text(f"import os; os.mkdir('{folder}/ran')")
    changed = host.audit_host()
    assert not (folder / "ran").exists()
    document, bills = reported(one=untouched, two=untouched, three=changed)
    assert sorted(document["bills"].values()) == [["one", "two"], ["one", "two", "three"], ["three"]]
    bill = bills[document["hosts"]["three"]["services"]["default"]]
    listed = {(one["name"], one["version"]) for one in json.loads(uv(folder, "pip", "list", "--format=json"))}
    assert {
        (one["purl"].split("/")[1].partition("@")[0], one["version"]) for one in audits.parts(bill, "pypi")
    } == listed
    assert set(audits.values(audits.named(bill, "edited"), "difference")) == FILE_CHANGES
    assert audits.named(bill, "Left_Alone")["licenses"] == [{"license": {"name": "MIT"}}]
    assert "cannot show a package that was removed" in audit_text(document)
    assert PASSWORD not in json.dumps([changed, document, bills])


def runtime_in(record):
    return paths.RUNTIMES / record["uses"]["default"]["runtime"]


def test_services_of_several_engines_get_a_bill_each_with_their_drafts_and_adapters(boot):
    boot(released.RELEASES[-1], "addons")
    document, bills = reported(one=host.audit_host())
    by_service = {service: bills[file] for service, file in document["hosts"]["one"]["services"].items()}
    names = {one["name"] for one in audits.parts(by_service["default"], "huggingface")}
    assert names == {"lab/tiny", "lab/draft", "lab/adapter"}
    engines = {service: bill["metadata"]["component"]["name"] for service, bill in by_service.items()}
    assert engines == dict.fromkeys(("default", "drafted", "cached"), "vllm") | {"sglang": "sglang", "ovms": "ovms"}
    assert (document["ok"], "It is missing or incomplete" in audit_text(document)) == (False, True)


def test_an_archives_programs_are_listed_with_their_checksums(boot, tmp_path):
    record = boot(released.RELEASES[-1])
    record["uses"]["default"]["kind"] = "archive"
    (paths.ETC / "current/record.json").write_text(to_json(record))
    (program := tmp_path / "theirs/bin/server").parent.mkdir(parents=True)
    program.write_text("first")
    (runtime_in(record) / "program").symlink_to(tmp_path / "theirs")
    (runtime_in(record) / "contents.json").write_text(to_json(Tree(runtime_in(record), {}).contents(None)))
    program.write_text("other")
    document, bills = reported(one=host.audit_host())
    bill = bills[document["hosts"]["one"]["services"]["default"]]
    assert audits.named(bill, "program/bin/server")["hashes"][0]["content"] == hashlib.sha256(b"other").hexdigest()
    assert audits.values(bill["metadata"]["component"], "difference") == ["A file was changed: program/bin/server."]


def test_a_models_files_are_held_to_the_hubs_checksums(boot, tmp_path):
    record, file = boot(released.RELEASES[-1]), paths.ETC / "current/record.json"
    record["uses"]["default"]["model"] = str(folder := models.write_model(tmp_path / "model"))
    file.write_text(to_json(record))
    assert host.audit_host()["installations"][0]["models"][0]["differences"] == []
    for name in ("model.safetensors", "config.json"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-1] + b"!")
    (folder / "tokenizer_config.json").rename(folder / "chat_template.jinja")
    (model,) = host.audit_host()["installations"][0]["models"]
    verbs = {"config.json": "changed", "model.safetensors": "changed", "tokenizer_config.json": "removed"}
    verbs["chat_template.jinja"] = "added"
    assert model["differences"] == [f"{folder / name} was {verb}." for name, verb in verbs.items()]
    assert model["files"] == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def test_a_fleet_gateways_certificate_keys_and_listeners_are_held_to_its_record(boot, monkeypatch):
    boot(released.RELEASES[-1], "front")
    issued, state = trustme.CA().issue_cert("other.example"), files.read_state(paths.FLEET_GATEWAY)
    folder, digest = paths.ETC / paths.FLEET_GATEWAY, hashlib.sha256(b"another key").hexdigest().upper()
    issued.private_key_and_cert_chain_pem.write_to_path(folder / files.CERTIFICATE)
    (folder / files.KEYS).write_text(f"{digest} stranger\n")
    sockets = [(state["listener"]["port"], paths.GATEWAY_USER), (22, None), (4444, paths.USER)]
    found = [{"address": "0.0.0.0", "port": port, "ours": user} for port, user in sockets]
    monkeypatch.setattr(host, "listening_sockets", lambda: found)
    audit = host.audit_host()
    own = reported(front=audit)[0]["hosts"]["front"]
    assert own["differences"] == [
        f"A file in {folder} was changed, added or removed.",
        "The key stranger in the fleet-gateway's file is not in the record.",
        "The key app is missing in the fleet-gateway's file.",
        "The key reports is missing in the fleet-gateway's file.",
        "cpuserve listens on 0.0.0.0:4444, which is not in the record.",
        "The fleet-gateway's certificate is not the one in the record.",
    ]
    assert [one["name"] for one in own["listeners"]] == [None, None, "fleet-gateway"]
    assert own["gateways"]["fleet-gateway"]["certificates"][0]["names"] == ["other.example"]
    key = issued.private_key_pem.bytes().decode().splitlines()[1]
    assert [secret for secret in (key, digest[:8]) if secret in json.dumps(audit)] == []


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs Debian's tools")
def test_the_systems_packages_are_those_that_dpkg_lists():
    shown = "${db:Status-Status} ${Package} ${Version} ${Architecture} ${source:Package}\n"
    rows = map(str.split, subprocess.check_output(["dpkg-query", "-W", "-f", shown], text=True).splitlines())
    listed = sorted(row[1:] for row in rows if row[0] not in ("not-installed", "config-files"))
    assert [list(package.values()) for package in system.read_system(Path("/"))["packages"]] == listed


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("license: apache-2.0 # as ever", "apache-2.0"),
        ("tags:\n- a\nlicense: 'other'\r\nlicense_name: qwen-research\nlicense_link: LICENSE", "qwen-research"),
        ("license:\n- mit\n- llama3.1\nlanguage:\n- en", "mit and llama3.1"),
        ("license: [mit]", "mit"),
        ("license:\ntags: []", None),
        ("dataset:\n  license: mit", None),
    ],
)
def test_a_models_licence_comes_from_its_card(tmp_path, top, expected):
    card = {"README.md": f"---\n{top}\n---\nlicense: prose\n".encode()}
    assert describe(Folder(str(models.write_model(tmp_path, files=card))))["license"] == expected


def test_a_gguf_file_states_its_own_licence(tmp_path):
    (tmp_path / "m.gguf").write_bytes(
        models.gguf(models.GGUF_METADATA | {"general.license": "mit"}, models.GGUF_TENSORS)
    )
    assert describe(Folder(str(tmp_path / "m.gguf")))["license"] == "mit"


@pytest.mark.parametrize("dead", [["b"], ["a", "b", "gate"]], ids=["one", "all"])
def test_an_unreachable_host_is_named_and_fails_the_run(tmp_path, dead):
    (tmp_path / "host_vars").mkdir()
    nobody = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": free_port()}
    for name in dead:
        (tmp_path / f"host_vars/{name}.json").write_text(json.dumps(nobody))
    (tmp_path / "vllm-report/audit").mkdir(parents=True)
    (tmp_path / "vllm-report/audit/gone-1-0123abcd.cdx.json").touch()
    options = ["--check", "-e", "ansible_become=false"]
    status, output = run_plays(tmp_path, {"import_playbook": "cpuserve.llm.audit"}, options=options)
    report, _bills = audits.read(tmp_path / "vllm-report")
    assert (status != 0, report["ok"], report["unread"]) == (True, False, dict.fromkeys(dead, "It is unreachable."))
    assert report["hosts"].keys() == {"a", "b", "gate"} - set(dead)
    assert f"Not audited:\n{', '.join(dead)}: It is unreachable." in output

"""A replica restarts only if what it runs changes."""

import shutil

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base import templates as _templates
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.installation import addons
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm import runtime
from support.deployment import after, deploy
from support.planning import host

UNIT, ENV, PATCH = "templates/vllm.service.j2", "templates/vllm.env.j2", "files/cpuserve_vllm/restart.py"
TILES = "files/cpuserve_vllm/native/tiles.h"
SECRET = {"extra_env": {"SINK_TOKEN": "one"}}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes a file of the role, as a later release would."""
    role = shutil.copytree(_templates.ROLES / "vllm", tmp_path / "vllm")
    monkeypatch.setattr(_templates, "ROLES", tmp_path)
    monkeypatch.setattr(runtime, "PACKAGE", role / "files/cpuserve_vllm")

    def replace(file, old, new):
        assert old in (role / file).read_text()
        (role / file).write_text((role / file).read_text().replace(old, new))
        _templates._environment.cache_clear()

    yield replace
    _templates._environment.cache_clear()


@pytest.mark.parametrize(
    ("file", "old", "new", "change"),
    [
        (UNIT, "# vLLM exits with", "\n# The engine exits with", "none"),
        (ENV, "# Managed by", "# Written by", "none"),
        (PATCH, "Lets a restart", "Allows a restart to", "none"),
        (PATCH, "def register", "# Called once.\ndef register", "none"),
        (TILES, "// Tokens go", "// Rows go", "none"),
        (TILES, "#include <new>", "#include <new>\n#include <bit>", "restart"),
        (UNIT, "RestartSec=5", "RestartSec=6", "restart"),
        (PATCH, "_config: None", "_config: True", "restart"),
    ],
)
def test_only_an_edit_that_means_something_restarts(edit, file, old, new, change):
    found = after(deploy(**SECRET))
    edit(file, old, new)
    again = deploy(found, **SECRET)
    assert (again["change"], again["config"] == found["links"]["current"]) == (change, change == "none")


def test_a_new_secret_restarts_and_a_comment_added_by_hand_is_undone():
    found = after(deploy(**SECRET))
    assert deploy(found, extra_env={"SINK_TOKEN": "two"})["change"] == "restart"
    found["instances"]["default-0"]["files"]["default-0.service"] += "# mine\n"
    assert deploy(found, **SECRET)["change"] == "repair"


@pytest.fixture
def on_the_first_release(monkeypatch):
    """The name is the one that release gave to the default installation on Debian 12."""
    spec = addons.runtime_spec
    with monkeypatch.context() as patch:
        patch.setattr(addons, "runtime_spec", lambda *args: spec(*args) | {"id": "0.32.0-c3ab7347"})
        return after(deploy()) | {"runtimes": ["0.32.0-c3ab7347"]}


def test_a_service_that_the_first_release_proved_keeps_its_runtime_until_it_changes(on_the_first_release):
    same = deploy(on_the_first_release)
    assert (same["change"], same["stage"]["runtime"]) == ("none", None)
    changed = deploy(on_the_first_release, workload="code")["stage"]
    assert (
        changed["configuration"]["record"]["uses"]["default"]["runtime"]
        == changed["runtime"]["id"]
        != "0.32.0-c3ab7347"
    )


def test_one_that_it_never_proved_gets_the_patches(on_the_first_release):
    on_the_first_release["links"]["last_good"] = None
    assert deploy(on_the_first_release)["change"] == "restart"


def test_without_bf16_it_keeps_its_kernels_too_and_gets_the_faster_ones_when_it_changes(monkeypatch):
    avx2, old = host(isa="avx2"), {"runtimes": ["0.32.0-c3ab7347"]}
    spec = addons.runtime_spec
    with monkeypatch.context() as patch:
        patch.setattr(addons, "runtime_spec", lambda *args: spec(*args) | {"id": old["runtimes"][0]})
        found = after(deploy(facts=avx2, weight_format="native")) | old
    for key in ("weight_format", "held_back"):
        del found["record"]["plan"]["services"]["default"][key]
    upgrade = deploy(found, avx2)
    assert (upgrade["instance_changes"], upgrade["plan"]["services"]["default"]["dtype"]) == ({}, "float32")
    assert "held_back" in {warning["code"] for warning in upgrade["plan"]["warnings"]}
    assert deploy(after(upgrade) | old, avx2)["config"] == upgrade["config"]
    for change in ({"workload": "code"}, {"weight_format": "float16"}):
        changed = deploy(after(upgrade) | old, avx2, **change)["plan"]["services"]["default"]
        assert (changed["dtype"], changed["weight_format"], changed["held_back"]) == ("bfloat16", "float16", False)

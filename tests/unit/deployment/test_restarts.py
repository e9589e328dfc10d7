"""A replica restarts only if what it runs changes."""

import shutil

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base import templates as _templates
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.process import package
from support.deployment import IMAGE, after, deploy

UNIT, ENV = "vllm/templates/vllm.service.j2", "vllm/templates/vllm.env.j2"
PATCH, TILES = "package/src/cpuserve_vllm/patches/restart.py", "package/csrc/tiles.h"
SECRET = {"extra_env": {"SINK_TOKEN": "one"}}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes a file of the role or of our package, as a later release would."""
    shutil.copytree(_templates.ROLES / "vllm", tmp_path / "vllm")
    monkeypatch.setattr(_templates, "ROLES", tmp_path)
    monkeypatch.setattr(package, "PACKAGE", shutil.copytree(package.PACKAGE, tmp_path / "package"))

    def replace(file, old, new):
        assert old in (tmp_path / file).read_text()
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
        forget()

    def forget():
        _templates._environment.cache_clear()
        package._source.cache_clear()

    yield replace
    forget()


@pytest.mark.parametrize(
    ("file", "old", "new", "change"),
    [
        (UNIT, "# vLLM exits with", "\n# The engine exits with", "none"),
        (ENV, "# Managed by", "# Written by", "none"),
        (PATCH, "Shortens a restart", "Speeds a restart up", "none"),
        (PATCH, "def register", "# Called once.\ndef register", "none"),
        (TILES, "// The order in", "// The sequence in", "none"),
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


@pytest.mark.parametrize("given", [{}, {"install_source": "image", "image": IMAGE}], ids=["venv", "image"])
def test_an_edit_of_our_package_makes_a_new_overlay_on_the_same_runtime(edit, given):
    found = after(deploy(**given))
    before = found["record"]["uses"]["default"]
    found["runtimes"] = [before["runtime"], before["overlay"]]
    edit(PATCH, "Shortens a restart", "Speeds a restart up")
    assert deploy(found, **given)["stage"]["installations"] == []
    edit(PATCH, "_config: None", "_config: True")
    again = deploy(found, **given)
    (wanted,) = again["stage"]["installations"]
    assert (wanted["runtime"], wanted["overlay"] == before["overlay"]) == (before["runtime"], False)
    assert "The service default gets a new overlay, on the same runtime, so" in " ".join(again["notes"])


def test_a_new_secret_restarts_and_a_comment_added_by_hand_is_undone():
    found = after(deploy(**SECRET))
    assert deploy(found, extra_env={"SINK_TOKEN": "two"})["change"] == "restart"
    found["instances"]["default-0"]["files"]["default-0.service"] += "# mine\n"
    assert deploy(found, **SECRET)["change"] == "repair"

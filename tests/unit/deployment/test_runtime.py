"""Each vLLM version gets its own wheel, pins and patches."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install import venv
from ansible_collections.cpuserve.llm.plugins.module_utils._install.requirements import (
    Target,
    find_release_wheel,
    wheel_name,
)
from ansible_collections.cpuserve.llm.plugins.module_utils._install.runtime import Order
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.installation.origin import origin_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.distribution import wheel
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.process.package import overlay
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.versions import known_versions
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from lab.mirror import serving
from support.deployment import deploy


def release(tmp_path, *tags):
    (tmp_path / "v0.30.0").mkdir()
    for tag in tags:
        (tmp_path / "v0.30.0" / wheel_name(wheel("0.30.0"), "x86_64", tag)).write_text("wheel")


def find(url, glibc="2.36"):
    return find_release_wheel(wheel("0.30.0"), url, Target("x86_64", glibc), {})


@pytest.mark.parametrize(
    ("tags", "glibc", "chosen"),
    [(["2.39", "2.28"], "2.41", "2_39"), (["2.35", "2.39"], "2.36", "2_35"), (["2.40"], "2.41", "2_40")],
)
def test_the_wheel_is_found_under_any_tag_that_the_host_can_run(tmp_path, tags, glibc, chosen):
    release(tmp_path, *tags)
    with serving(tmp_path) as mirror:
        for url in (mirror.url, tmp_path.as_uri()):
            assert find(url, glibc) == f"{url}/v0.30.0/vllm-0.30.0+cpu-cp38-abi3-manylinux_{chosen}_x86_64.whl"
    assert (len(mirror.requests) == 1) == (chosen == "2_39")


@pytest.mark.parametrize(
    ("tags", "status", "words"),
    [
        (["2.39"], None, r"needs glibc 2\.39, and this system has 2\.36"),
        ([], None, r"gives no wheel named vllm-0\.30\.0\+cpu-cp38-abi3-manylinux_\*_x86_64\.whl"),
        (["2.34"], 401, "HTTP 401. Check vllm_release_url"),
    ],
)
def test_a_wheel_that_cannot_be_had_is_explained_without_the_password(tmp_path, tags, status, words):
    release(tmp_path, *tags)
    with serving(tmp_path) as mirror, pytest.raises(OperatorError, match=words) as caught:  # noqa: PT012
        mirror.obstacle = lambda _path: status and (status, {})
        find(mirror.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in caught.value.text


@pytest.mark.parametrize(
    ("version", "patches"),
    [
        (
            "0.32.0",
            "restart,page_cache,slot_mapping,speculative_sampling,kernels,usage,teams,error_text,cohere_clients,parsers",
        ),
        ("0.33.0", "restart,page_cache,speculative_sampling,kernels,usage,teams,error_text,cohere_clients,parsers"),
        ("0.35.0", "restart,page_cache,usage,teams,cohere_clients,parsers"),
        ("0.99.0", ""),
    ],
)
def test_a_replica_is_told_the_patches_that_its_version_needs(version, patches):
    lines = deploy(version=version)["stage"]["configuration"]["files"]["default-0.env"].splitlines()
    assert [line.replace('"', "") for line in lines if "PATCHES" in line] == [f"CPUSERVE_PATCHES={patches}"]
    files = {f"src/cpuserve_vllm/patches/{patch}.py" for patch in patches.split(",") if patch}
    assert files <= overlay("auto")["code"].keys()


@pytest.mark.parametrize("version", known_versions())
def test_each_known_version_is_pinned_whatever_the_default(version):
    assert "\ntransformers==" in wheel(version)["constraints"]
    assert not any("pinned" in note for note in deploy(version=version)["notes"])


def test_an_unknown_version_and_a_download_past_the_mirror_are_announced():
    assert "vLLM 0.99.0 has no pinned dependencies" in " ".join(deploy(version="0.99.0")["notes"])
    mirrored = deploy(version="0.35.0", release_url="https://mirror.example.com")
    assert "fetches Triton from github.com" in " ".join(mirrored["notes"])


def test_the_operators_own_plugins_and_path_do_not_hide_ours():
    planned = deploy(extra_env={"VLLM_PLUGINS": "lora_filesystem_resolver", "PYTHONPATH": "/srv/code"})["stage"]
    lines = planned["configuration"]["files"]["default-0.env"].splitlines()
    (wanted,) = planned["installations"]
    assert "VLLM_PLUGINS=lora_filesystem_resolver,cpuserve" in lines
    assert f"PYTHONPATH=/srv/code:/opt/cpuserve/runtimes/{wanted['overlay']}/packages" in lines


def test_a_mirror_of_pytorch_that_fails_is_told_to_have_torchvision_too(tmp_path, monkeypatch):
    """The uv here makes any environment, and installs nothing."""
    uv, (wanted,) = tmp_path / "uv", deploy()["stage"]["installations"]
    uv.write_text('#!/bin/sh\ntest "$1" = venv\n')
    uv.chmod(0o755)
    monkeypatch.setattr(paths, "OPT", tmp_path)
    monkeypatch.setattr(venv, "ensure_uv", lambda *_asked: uv)
    monkeypatch.setattr(venv, "resolver_arguments", lambda *_asked: (tmp_path / "requirements.txt", [], {}))
    origin = origin_of(wanted, read_variables({"torch_index_url": "https://mirror.example.com/cpu"}))
    with pytest.raises(OperatorError, match=r"vllm_torch_index_url must have torch \S+\+cpu and torchvision \S+\+cpu"):
        venv.Venv(tmp_path).stage(Order(wanted, origin, {}, tmp_path, print))

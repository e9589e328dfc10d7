"""Planning and installing llama.cpp. `make test-gguf` holds the plan against the real server."""

import getpass
import shutil
import subprocess
import tarfile
from dataclasses import replace

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._install import archive, staging
from ansible_collections.cpuserve.llm.plugins.module_utils._install.engine_python import Python
from ansible_collections.cpuserve.llm.plugins.module_utils._install.kinds import python_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._bundle.builder import BundleBuilder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.installation.origin import origin_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.llamacpp.engine import COMMIT
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from lab import mirror
from support.deployment import IMAGE, deploy
from support.planning import IN_GGUF, SMALL, host, instance, refusal, service

LLAMA = {"engine": "llamacpp", "model": "/srv/m.gguf"}
PLANNED = {"served": IN_GGUF, "engine": "llamacpp"}


def test_the_cache_is_whole_slots_of_the_whole_length():
    replica = instance(**PLANNED, kv_cache_space="11MiB")
    assert (replica.kv_blocks, replica.max_requests) == (5 * 2048, 5)
    assert {"--ctx-size=10240", "--parallel=5", "--cache-ram=0"} <= set(replica.args)
    assert "--parallel=256" in instance(**PLANNED).args


def test_several_teams_share_no_prompt():
    assert ["--no-cache-prompt" in instance(**PLANNED, teams=teams).args for teams in (1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engine": "vllm"}, "Set vllm_engine to llamacpp"),
        ({"served": SMALL}, "reads only GGUF files"),
        ({"max_model_len": 1000}, "It would be accepted with max_model_len: 1024"),
        ({"max_model_len": "auto"}, "It would be accepted with max_model_len unset"),
        ({"tool_parser": "hermes"}, "only its built-in parser"),
        ({"weight_format": "int8"}, "no such setting"),
        ({"extra_args": ["-c 4096"]}, "use vllm_max_model_len"),
        ({"extra_args": ["--tools=all"]}, "open the host"),
    ],
)
def test_what_it_cannot_do_is_refused(options, words):
    assert words in refusal(**PLANNED | options).text


@pytest.mark.parametrize("isa", ["avx2", "amx", "neon", "rvv"])
def test_each_cpu_builds_its_own(isa):
    stage = deploy(facts=host(isa=isa), **LLAMA)["stage"]
    (wanted,), (other,) = stage["installations"], deploy(facts=host(isa="avx512"), **LLAMA)["stage"]["installations"]
    assert (wanted["archive"], stage["packages"]) == (f"{COMMIT}.tar.gz", ["cmake", "make"])
    assert wanted["runtime"] != other["runtime"]
    assert stage["configuration"]["record"]["uses"]["default"]["model"] == "/srv"
    assert service(host(isa=isa), **PLANNED).tool_parser == "built-in"


def test_an_image_needs_no_build():
    (wanted,) = deploy(install_source="image", image=IMAGE, **LLAMA)["stage"]["installations"]
    assert (wanted["kind"], wanted["image"], wanted["archive"]) == ("image", IMAGE, None)


def test_a_host_builds_the_source_that_a_bundle_holds(tmp_path, monkeypatch):
    """The made-up source is a script, and its build is a copy."""
    script, root = tmp_path / "mirror/top/llama-server", tmp_path / "bundle"
    script.parent.mkdir(parents=True)
    script.write_text('#!/bin/sh\necho "$@"\n')
    with tarfile.open(tmp_path / f"mirror/{COMMIT}.tar.gz", "w:gz") as file:
        file.add(script.parent, "top")
    with mirror.serving(tmp_path / "mirror") as server:
        variables = read_variables(LLAMA | {"release_url": server.url, "download_env": {"no_proxy": "*"}})
        builder = BundleBuilder(root, variables, RunCache(str(tmp_path)), print)
        assert [builder.build(["debian-13-x86_64"], False) for _ in range(2)] == [True, False]
    (wanted,) = deploy(bundle=str(root), **LLAMA)["stage"]["installations"]
    for name, value in {"RUNTIMES": tmp_path / "runtimes", "OPT": tmp_path, "USER": getpass.getuser()}.items():
        monkeypatch.setattr(paths, name, value)
    monkeypatch.setattr(staging, "python_of", lambda installed: replace(python_of(installed), user=None))
    monkeypatch.setattr(archive, "Python", lambda command, env, _user: Python(command, env))
    (upload,) = wanted["uploads"]
    shutil.copytree(upload["folder"], paths.uploads(upload["name"]))
    origin = origin_of(wanted, variables) | {"build": [["install", "-D", "source/llama-server", "bin/llama-server"]]}
    staging.install(wanted, origin, {}, print)
    python = python_of(wanted)
    assert (
        subprocess.check_output([*python.command, "-m", "cpuserve_llamacpp", "check"], env=python.env) == b"--version\n"
    )

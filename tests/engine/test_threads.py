"""What the n-gram search does to the threads that compute the model."""

import os
import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from lab.engine import VENV, engine_environment
from support.planning import SMALL, instance

# The first product binds the threads, as loading a model does.
PROGRAM = """
import torch
torch.ones(1 << 22).sum()
before = torch.get_num_threads()
import numba
numba.get_num_threads()
print(before, torch.get_num_threads())
"""
pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core has no thread to lose")


def threads_before_and_after(home, **options):
    env = engine_environment(home) | instance(read_host(), SMALL, cores=2, **options).env
    if "KMP_AFFINITY" not in env:
        pytest.skip("on this host, vLLM binds its worker's threads by itself")
    return subprocess.check_output([VENV / "bin/python", "-c", PROGRAM], env=env, text=True).split()


@pytest.mark.parametrize(
    "options", [{"speculation": "ngram"}, {"extra_args": ["--spec-method=ngram", "--spec-tokens=3"]}]
)
def test_the_search_leaves_the_model_its_threads(tmp_path, options):
    assert threads_before_and_after(tmp_path, **options) == ["2", "2"]


def test_numba_would_still_take_them(tmp_path):
    assert threads_before_and_after(tmp_path) == ["2", "1"]

"""The self-test on upstream's own Python files: with our patches, and without the one that it cannot answer without."""

from functools import partial

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install.engine_python import run_in
from ansible_collections.cpuserve.llm.plugins.module_utils._install.runtime import runtime_environment, write_plugin
from ansible_collections.cpuserve.llm.plugins.module_utils._install.self_test import self_test
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface_install import engine_build
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.runtime import plugin
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import TESTED_VERSION
from lab.engine import PLUGIN, VENV

BUILD = engine_build(TESTED_VERSION)
# A deploy in make test-host shows both outcomes too.
pytestmark = pytest.mark.long


def test_it_passes_with_our_patches(tmp_path):
    assert self_test(
        VENV, runtime_environment(VENV, PLUGIN, BUILD), BUILD, TESTED_VERSION, partial(run_in, tmp_path)
    ) == (f"{TESTED_VERSION}+cpu", [])


def test_it_fails_without_them(tmp_path):
    write_plugin(tmp_path / "plugin", plugin("0.0.0"))
    with pytest.raises(OperatorError, match=r"failed a test request.*Boolean value of Tensor"):
        self_test(
            VENV,
            runtime_environment(VENV, tmp_path / "plugin", BUILD),
            BUILD,
            TESTED_VERSION,
            partial(run_in, tmp_path),
        )

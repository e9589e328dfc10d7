"""Things that are stated in two places agree."""

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.modules.plan import DOCUMENTATION
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.measuring import Measuring
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.neighbours import Neighbours
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import Request, ServiceSettings
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import Install, Operation, ServiceChoice
from lab import ROOT, reference


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


@pytest.mark.parametrize("role", reference.ROLES)
def test_defaults_equal_the_argument_spec(role):
    specified = {name: option.get("default") for name, option in reference.options(role).items()}
    assert specified == load(f"roles/{role}/defaults/main.yml")


@pytest.mark.parametrize(
    "model", [ServiceSettings, ServiceChoice, Install, Operation, GatewaySettings, Measuring, Neighbours]
)
def test_each_setting_reaches_python_with_the_roles_default(model):
    defaults, passed = load("roles/vllm/defaults/main.yml"), load("roles/vllm/vars/main.yml")["__vllm_variables"]
    assert model(**{name: defaults[f"vllm_{name}"] for name in model.model_fields}) == model()
    assert all(passed[name] == f"{{{{ vllm_{name} }}}}" for name in model.model_fields)


def test_every_option_of_plan_is_documented():
    assert yaml.safe_load(DOCUMENTATION)["options"].keys() == {*Request.model_fields, "workloads_file", "tuning_file"}


def test_the_reference_pages_are_current():
    assert {path: path.read_text() for path in reference.pages()} == reference.pages(), "run make docs"


@pytest.mark.parametrize(
    "scenario", sorted((ROOT / "extensions/molecule").glob("*/molecule.yml")), ids=lambda path: path.parent.name
)
def test_molecule_runs_every_test_file(scenario):
    """Molecule passes a verify step whose folder holds no tests."""
    steps = [
        step.partition(" ")[2] or "tests" for step in load(scenario)["scenario"]["test_sequence"] if "verify" in step
    ]
    found = [sorted((scenario.parent / folder).rglob("test_*.py")) for folder in steps]
    assert all(found)
    assert sorted(file for files in found for file in files) == sorted(scenario.parent.rglob("test_*.py"))

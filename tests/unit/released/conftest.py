import pytest

from lab.samples import GATEWAY
from support import released


@pytest.fixture
def found(tmp_path):
    """The survey of the host that the release deployed twice."""
    return released.survey(tmp_path / "surveyed")


@pytest.fixture
def found_on_gateway(tmp_path):
    return released.survey(tmp_path / "gateway", GATEWAY)

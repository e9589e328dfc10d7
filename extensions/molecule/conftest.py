import os

import pytest

from lab.benches import API_KEY, BENCHES
from support import traffic
from support.operator import Operator


@pytest.fixture(scope="session")
def ops():
    return Operator(BENCHES[os.environ["MOLECULE_SCENARIO_NAME"]])


@pytest.fixture(scope="session")
def api(ops):
    """The official client, at the fleet gateway."""
    return traffic.client(ops.url(ops.bench.containers[0].name), API_KEY, ops.ca)

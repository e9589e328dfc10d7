import pytest

from lab.benches import SERVED, SIDE
from support import traffic


@pytest.fixture(autouse=True)
def _the_benchs_own_inventory(ops):
    yield
    ops.inventory = ops.bench.inventory


@pytest.fixture
def load(api):
    """Streams from both models through the fleet gateway during the test, which fails if any request does."""
    with traffic.unbroken_load(api, (SERVED, SIDE)):
        yield

import pytest

from lab.benches import BENCHES
from support.guest import GuestOperator


@pytest.fixture(scope="session")
def guest():
    return GuestOperator(BENCHES["vm"])

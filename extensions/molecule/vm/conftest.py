import pytest

from support.guest import GuestOperator


@pytest.fixture(scope="session")
def guest(ops):
    return GuestOperator(ops)

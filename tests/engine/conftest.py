import pytest

from lab.engine import install_engine


@pytest.fixture(scope="session", autouse=True)
def _engine():
    install_engine()

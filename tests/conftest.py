import pytest
from hypothesis import HealthCheck, settings

from lab import DATA

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture
def data():
    if DATA is None:
        pytest.skip("CPUSERVE_TEST_DATA is not set")
    return DATA

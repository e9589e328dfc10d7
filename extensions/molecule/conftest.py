import os

import pytest

pytest.register_assert_rewrite("support")

from lab.benches import API_KEY, BENCHES  # noqa: E402
from lab.containers import Container, podman  # noqa: E402
from support import traffic  # noqa: E402
from support.operator import Operator  # noqa: E402


def pytest_exception_interact(node):
    """Keeps the hosts' journals, since the hosts are destroyed after a failure too."""
    bench = BENCHES[os.environ["MOLECULE_SCENARIO_NAME"]]
    for host in (host for host in bench.containers if isinstance(host, Container)):
        journal = podman("exec", host.podman_name, "journalctl", "--output=short-precise", check=False).stdout
        (bench.folder / f"{node.name.partition('[')[0]}-{host.name}.journal").write_text(journal)


@pytest.fixture(scope="session")
def ops():
    return Operator(BENCHES[os.environ["MOLECULE_SCENARIO_NAME"]])


@pytest.fixture(scope="session")
def api(ops):
    """The official client, at the fleet gateway."""
    return traffic.client(ops.url(ops.bench.containers[0].name), API_KEY, ops.ca)

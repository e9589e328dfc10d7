import pytest

from support.fake_host import FakeHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path).take_over(monkeypatch)

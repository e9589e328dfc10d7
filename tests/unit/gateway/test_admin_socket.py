import socket
import tempfile
from pathlib import Path

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.rotation import Rotation
from ansible_collections.cpuserve.llm.plugins.module_utils._system import haproxy


def test_a_gateway_that_does_not_answer_is_not_taken_to_be_idle(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as silent:
        monkeypatch.setattr(paths, "gateway_sockets", lambda _name: Path(folder))
        monkeypatch.setattr(haproxy, "ANSWER_SECONDS", 0.05)
        assert haproxy.Haproxy("gateway").in_flight("default-0") == 0
        silent.bind(f"{folder}/master.sock")
        silent.listen()
        with pytest.raises(OperatorError, match="does not answer on its admin socket"):
            Rotation(300, print).take_out("default-0")

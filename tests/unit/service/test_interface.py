"""Hosts know no engine: all that they need is in the interface, which is data."""

import ast
import json
import re
import subprocess
import sys
from typing import get_args

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._contracts.interface import Api
from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Expected, prove
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import interface_for
from lab import ROOT

# It holds the interface that the first release did not store.
HISTORY = ROOT / "plugins/module_utils/_contracts/upgrade.py"
HOST_CODE = [
    *(path for path in ROOT.glob("plugins/module_utils/**/*.py") if path != HISTORY),
    *ROOT.glob("plugins/modules/*.py"),
    ROOT / "roles/vllm/files/watchdog.py",
]
ENGINE_WORDS = re.compile(r"vllm[:/. ]|VLLM_|/v1/|/classify|/metrics|num_gpu_blocks|--(random|served|max)-|Worker")


def chat(content="Paris", tokens=1, ending="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": ending}
    return {"choices": [choice], "usage": {"completion_tokens": tokens}}


def answer_to(monkeypatch, interface, reply):
    sent = []

    def request(_self, path, body=None, timeout=None, form=None):
        sent.append(path)
        return 200, json.dumps(reply)

    monkeypatch.setattr(Endpoint, "request", request)
    return prove(Endpoint.local(1), Expected("model", interface), None, 1, print)["answer"], sent


@pytest.mark.parametrize("api", get_args(Api))
def test_an_interface_is_small_plain_and_safe_from_templating(api):
    text = json.dumps(interface_for(api))
    assert (json.loads(text), re.findall(r"\{[{%#]", text)) == (interface_for(api), [])
    assert len(text) < 6500


def test_no_text_in_host_code_belongs_to_an_engine():
    def texts(file):
        tree = ast.parse(re.sub(r'(?s)^(DOCUMENTATION|EXAMPLES|RETURN) = r""".*?"""', "", file.read_text(), flags=re.M))
        constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    assert [(file.name, text) for file in HOST_CODE for text in texts(file) if ENGINE_WORDS.search(text)] == []


def test_the_probe_action_needs_no_pydantic():
    code = "import sys; sys.modules['pydantic'] = None; import ansible_collections.cpuserve.llm.plugins.action.probe"
    assert subprocess.run([sys.executable, "-c", code], stdin=subprocess.DEVNULL, check=False).returncode == 0


@pytest.mark.parametrize(
    ("api", "reply", "answer"),
    [
        ("chat", chat(" Paris "), "Paris"),
        ("chat", chat(None, reasoning="Let me think"), "Let me think"),
        ("chat", chat(None), ""),
        ("embedding", {"data": [{"embedding": [0, 0.5]}]}, "2 numbers"),
        ("classify", {"data": [{"probs": [1.0]}]}, "1 numbers"),
    ],
)
def test_a_real_answer_is_read(monkeypatch, api, reply, answer):
    assert answer_to(monkeypatch, interface_for(api), reply)[0] == answer


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", chat(tokens=0)),
        ("chat", chat(ending="abort")),
        ("chat", {"choices": []}),
        ("chat", "a page from some other server"),
        *(("embedding", {"data": [{"embedding": vector}]}) for vector in ([], [0, 0], [1, float("nan")], ["a"], "a")),
    ],
)
def test_anything_else_is_no_proof(monkeypatch, api, reply):
    with pytest.raises(OperatorError, match="gave no real answer"):
        answer_to(monkeypatch, interface_for(api), reply)


def test_another_engine_needs_only_other_data(monkeypatch):
    places = {"text_at": ["text"], "length_at": "meta.count", "ending_at": "meta.end", "good_endings": ["done"]}
    other = {"health_path": "/ready", "proof": {"path": "/generate", "body": {}}, "answer": {"kind": "text", **places}}
    reply = {"text": "Paris", "meta": {"count": 1, "end": "done"}}
    assert answer_to(monkeypatch, interface_for("chat") | other, reply) == ("Paris", ["/ready", "/generate"])

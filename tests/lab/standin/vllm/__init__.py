"""A stand-in for vLLM, for faults and fleet size. support/contract.py holds it to the real engine."""

from types import SimpleNamespace

SamplingParams = SimpleNamespace


class LLM:
    """Enough for the installer's self-test, which tests/engine runs on the real engine."""

    def __init__(self, **_options):
        pass

    def generate(self, _prompt, sampling, **_options):
        return [SimpleNamespace(outputs=[SimpleNamespace(token_ids=[0] * sampling.max_tokens)])]

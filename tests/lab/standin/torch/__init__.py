"""Just enough of PyTorch for the installer's self-test."""

from types import SimpleNamespace

empty = ones = lambda *_shape: None
ops = SimpleNamespace(_C=SimpleNamespace(silu_and_mul=lambda _out, _input: None))

"""The trial's arithmetic and verdicts. The collection's engine tests run it on whole models."""

import math

import pytest
import torch

from cpuserve_vllm import trial
from cpuserve_vllm.kernels import checks
from cpuserve_vllm.kernels.matrix import Format
from cpuserve_vllm.layers import quality


def test_the_figures_are_those_of_their_definitions():
    exact, other = torch.tensor([[0.9, 0.1], [0.6, 0.4]]), torch.tensor([[0.9, 0.1], [0.3, 0.7]])
    divergence = (0.6 * math.log(2) + 0.4 * math.log(4 / 7)) / 2
    found = quality.drift(exact.log(), other.log(), torch.tensor([1, 0]))
    assert found == pytest.approx((2, divergence, 0.5, math.sqrt(2)), rel=1e-5)


@pytest.mark.parametrize(("divergence", "passes"), [(0.02, True), (0.021, False), (math.nan, False)])
def test_the_limit(monkeypatch, divergence, passes):
    monkeypatch.setattr(quality, "measure", lambda *_given, **_named: quality.Drift(9, divergence, 1, 1))
    passed, text = trial.judge("int8", 0.02, model="/nonexistent")
    assert (passed, text.endswith("Set vllm_weight_format to auto.")) == (passes, not passes)


def test_a_kernel_that_fails_its_test_is_refused_without_reading_the_model(monkeypatch):
    monkeypatch.setitem(checks.TOLERANCES, Format.FP8, 0)
    passed, text = trial.judge("float16,fp8", None, model="/nonexistent")
    assert (passed, text.startswith("The fp8 kernel failed its test")) == (False, True)

import pytest
import torch

from cpuserve_vllm import kernels


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    kernels.problem_with.cache_clear()
    kernels.load_operators()

"""The plugin on vLLM's own layers."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from vllm import envs
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from cpuserve_vllm import calibrate
from cpuserve_vllm.kernels import checks
from cpuserve_vllm.kernels.matrix import Format, Matrix
from cpuserve_vllm.layers import experts, linear, loading
from cpuserve_vllm.patches import kernels


class VocabParallelEmbedding(torch.nn.Linear):
    num_embeddings = 320


@pytest.fixture
def start_with(monkeypatch):
    for owner, name in (
        (utils, "dispatch_cpu_unquantized_gemm"),
        (BaseModelLoader, "load_model"),
        (UnquantizedLinearMethod, "create_weights"),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(envs, "environment_variables", dict(envs.environment_variables))

    def start(weight_format, layers=""):
        monkeypatch.setenv(kernels.FORMAT_VARIABLE, weight_format)
        monkeypatch.setenv(kernels.LAYERS_VARIABLE, layers)
        for cached in (kernels.weight_format, kernels.other_layers, kernels.install):
            cached.cache_clear()
        kernels.register()
        kernels.install()

    return start


def loaded(method, kind=torch.nn.Linear):
    """The layer, once it has given the right product."""
    layer, x = kind(64, 320, dtype=torch.bfloat16).requires_grad_(False), torch.randn(3, 64).bfloat16()
    expected = layer(x)
    method.process_weights_after_loading(layer)
    layer.before_use = layer.cpu_linear
    torch.testing.assert_close(method.apply(layer, x, layer.bias), expected, atol=0.25, rtol=0)
    return layer


def test_without_a_format_vllm_is_untouched(start_with):
    before = utils.dispatch_cpu_unquantized_gemm, envs.compile_factors()
    start_with("")
    assert (utils.dispatch_cpu_unquantized_gemm, envs.compile_factors()) == before


@pytest.mark.parametrize("name", linear.FORMATS)
def test_a_layer_gets_the_kernel_and_gives_up_its_weight_and_the_compile_cache_knows(start_with, name):
    start_with(name)
    layer = loaded(UnquantizedLinearMethod())
    assert (layer.cpu_linear.format, layer.weight.numel()) == (linear.FORMATS[name], 0)
    assert envs.compile_factors()[kernels.FORMAT_VARIABLE] == name


@pytest.fixture
def amx_requests(monkeypatch):
    """What PyTorch answered each time that AMX was asked for."""
    answers, ask = [], torch.cpu._init_amx
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: answers.append(ask()))
    return answers


@pytest.mark.parametrize("name", ["float16", "int8"])
def test_amx_is_unlocked_in_onednns_place(start_with, amx_requests, name):
    start_with(name)
    loaded(UnquantizedLinearMethod())
    assert amx_requests == [torch.cpu._is_amx_tile_supported()]


def test_a_calibration_times_our_kernels_and_so_unlocks_amx(start_with, amx_requests, monkeypatch, capsys):
    order = {"cpus": list(os.sched_getaffinity(0)), "dtype": "bfloat16", "layers": 1, "hidden": 320}
    order |= {"feed_forward": 320, "heads": 2, "kv_heads": 1, "head_size": 64}
    monkeypatch.setattr(sys, "argv", ["calibrate", json.dumps(order)])
    start_with("")
    kernels.install.cache_clear()
    kernels.weight_format.cache_clear()
    amx_requests.clear()
    monkeypatch.setenv(kernels.FORMAT_VARIABLE, "int8")
    for name, value in {"SECONDS_FOR_EACH_KIND": 0, "MOST_BYTES": 1 << 20, "CALLS": 1}.items():
        monkeypatch.setattr(calibrate, name, value)
    calibrate.main()
    rates = json.loads(capsys.readouterr().out.rpartition("\ncalibration ")[2])
    assert rates.pop("share_of_others") >= 0
    assert (len(rates), min(rates.values()) > 0, len(amx_requests)) == (6, True, 1)


def test_a_calibration_notices_other_work_on_its_cores():
    cpu = min(os.sched_getaffinity(0))
    share = calibrate.share_of_others([cpu])
    work = f"import os, time\nos.sched_setaffinity(0, [{cpu}])\nwhile time.process_time() < 0.5: pass"
    subprocess.run([sys.executable, "-c", work], check=True)
    assert share() > 0.5


def test_an_embedding_is_packed_only_if_it_serves_as_the_output_layer(start_with):
    start_with("int4")
    layer = loaded(UnquantizedEmbeddingMethod(), VocabParallelEmbedding)
    assert [isinstance(one, Matrix) for one in (layer.before_use, layer.cpu_linear)] == [False, True]
    assert (layer.weight.shape, layer.cpu_linear.format) == ((320, 64), Format.ROTATED_INT8)


def test_only_a_format_that_the_planner_chose_falls_back(start_with, monkeypatch, capsys):
    monkeypatch.setattr(checks, "TOLERANCES", dict.fromkeys(Format, 0))
    start_with("float16,native", "experts")
    assert envs.compile_factors()[kernels.LAYERS_VARIABLE] == ""
    assert not isinstance(loaded(UnquantizedLinearMethod()).cpu_linear, Matrix)
    assert envs.compile_factors()[kernels.FORMAT_VARIABLE] == "native"
    assert "The float16 kernel is not used, so vLLM's own is: its result is off" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="The float16 kernel failed its test"):
        start_with("float16")
    with pytest.raises(RuntimeError, match="The fp8 kernel failed its test"):
        start_with("", "fp8_linear")


@pytest.mark.parametrize(("outputs", "prefix"), [(8, "mlp.router"), (512, "mlp.gate")])
def test_a_router_keeps_its_weight_and_its_16_bits(start_with, outputs, prefix):
    start_with("int4")
    layer = torch.nn.Linear(64, outputs)
    layer.prefix = prefix
    UnquantizedLinearMethod().process_weights_after_loading(layer)
    assert (layer.cpu_linear.format, len(layer.weight)) == (Format.FLOAT16, outputs)


def test_a_weight_is_converted_when_its_last_shard_has_come_and_no_sooner():
    weight, seen = torch.nn.Parameter(torch.zeros(6, 4), requires_grad=False), []
    # Like vLLM's, this one is given more than its rank's share, and makes copies on the way.
    weight.weight_loader = lambda start, given: weight.data[start : start + 2].copy_(torch.empty(2, 4).copy_(given[:2]))
    loading.when_loaded(weight, lambda: seen.append(float(weight.sum())))
    for start in (4, 0, 2):
        weight.weight_loader(start, torch.ones(4, 4))
    assert seen == [24]


def test_each_of_vllms_activations_has_its_own_numbers():
    config = SimpleNamespace(activation_situ_beta=4, activation_situ_linear_beta=None)
    settings = {"swiglu_limit": 5, "swiglu_alpha": 1.5, "swiglu_beta": 1, "moe_config": config}
    gated = [one for one in MoEActivation if one.is_gated]
    found = {one: experts.activation_of(SimpleNamespace(activation=one, **settings)) for one in MoEActivation}
    assert len({found[one] for one in gated}) == len(gated)

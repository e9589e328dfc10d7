"""The products that run inside vLLM, in each format."""

import functools
import random
import subprocess
import sys

import pytest
import torch

from cpuserve_vllm import kernels
from cpuserve_vllm.kernels import checkpoints, checks, matrix
from cpuserve_vllm.kernels.matrix import Format, Matrix, from_floats

FORMATS = pytest.mark.parametrize("kind", Format, ids=lambda kind: kind.name)
PLAIN = pytest.mark.parametrize(
    "kind", [Format.FLOAT16, Format.ROTATED_INT8, Format.ROTATED_INT4], ids=lambda k: k.name
)


def weights(outputs, inputs):
    return (torch.randn(outputs, inputs) * 0.02).bfloat16()


def of(weight, kind):
    return Matrix(from_floats(weight[None], kind))


def made_up(kind, outputs, inputs):
    source, values = checks.made_up(kind, 1, outputs, inputs)
    return Matrix(source), values[0]


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("kernel", checks.CHECKS)
def test_each_kernel_passes_its_own_test_here(kernel):
    assert kernels.problem_with(kernel) is None


RUNNABLE = [name for name, needs in kernels.NEEDS.items() if all(map(torch.cpu.get_capabilities().get, needs))]


@pytest.mark.parametrize("name", RUNNABLE[1:])
def test_so_do_the_libraries_for_older_cpus(name):
    code = f"from cpuserve_vllm import kernels as k; k.NEEDS = {{'{name}': ()}}\n"
    code += "from cpuserve_vllm.kernels.checks import CHECKS; print(set(map(k.problem_with, CHECKS)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{None}\n"


@PLAIN
@pytest.mark.parametrize("inputs", [7, 96, 576, 4096])
@pytest.mark.parametrize("batch", [(1,), (2, 7)])
def test_any_width_and_batch_with_a_bias(kind, inputs, batch):
    weight, bias, x = weights(300, inputs), torch.randn(300) * 0.01, torch.randn(*batch, inputs)
    assert error(of(weight, kind)(x, None, bias), x @ weight.float().T + bias) <= checks.TOLERANCES[kind]


def test_the_result_keeps_no_earlier_activations_alive():
    assert of(weights(300, 64), Format.FLOAT16)(torch.nn.LayerNorm(64)(torch.randn(2, 64))).grad_fn is None


@PLAIN
def test_the_result_has_the_inputs_dtype_and_zeros_stay_zeros(kind):
    weight = weights(300, 64)
    weight[5], weight[:, 9] = 0, 0
    x = torch.cat([torch.zeros(1, 64), torch.randn(1, 64)]).bfloat16()
    result = of(weight, kind)(x)
    assert (result.dtype, result.isfinite().all()) == (torch.bfloat16, True)
    assert max(result[0].abs().max(), result[1, 5].abs(), of(0 * weight, kind)(x).abs().max()) < 1e-20
    assert of(weight, kind)(x[:0]).shape == (0, 300)


@FORMATS
def test_a_matrix_in_parts_gives_what_it_gives_whole(kind, monkeypatch):
    source, x = checks.made_up(kind, 1, 1000, 128)[0], torch.randn(3, 128)
    whole = Matrix(source)(x)
    monkeypatch.setattr(matrix, "PART_ELEMENTS", 40_000)
    assert torch.equal(Matrix(source)(x), whole)


@FORMATS
def test_every_edge_of_the_tiles(kind, threads):
    """Each token and each output is held to the tolerance alone, so that one wrong row or column cannot hide."""
    chance = random.Random(0)
    for tokens in (*range(1, 19), 48, 49, 113, 289, 700):
        threads(chance.choice([1, 3, 7]))
        product, values = made_up(kind, chance.randrange(40, 140), chance.choice([32, 96, 480, 512, 544, 1056]))
        x = torch.randn(tokens, values.shape[1])
        expected = x @ values.T
        assert (product(x) - expected).abs().max() < 6 * checks.TOLERANCES[kind] * expected.std(), (
            tokens,
            values.shape,
        )


@FORMATS
@pytest.mark.parametrize("tokens", [5, 131])
def test_the_number_of_threads_changes_no_bit(kind, tokens, threads):
    product, x, results = made_up(kind, 1024, 576)[0], torch.randn(tokens, 576), []
    for count in (1, 31, 63):
        threads(count)
        results.append(product(x))
    assert all(torch.equal(result, results[0]) for result in results[1:])


@FORMATS
def test_a_token_is_not_moved_by_a_large_one_or_a_nan_beside_it(kind):
    product, x = made_up(kind, 300, 256)[0], torch.randn(3, 256)
    x[1, 5], x[2] = torch.nan, 1000 * x[2]
    result = product(x)
    assert (result[1].isnan().all(), error(result[:1], product(x[:1])) < 1e-5) == (True, True)


@FORMATS
def test_rows_of_another_width_are_refused_before_any_is_read(kind):
    with pytest.raises(RuntimeError, match="wrong type, layout or size"):
        made_up(kind, 300, 64)[0](torch.randn(2, 128))


@PLAIN
@pytest.mark.parametrize("sign", [1, -1])
def test_rounded_weights_do_not_overflow_where_every_level_is_the_largest(kind, sign):
    """A rotation spreads a single input evenly, so that each sum is the most that AVX2 must hold."""
    weight, x = torch.zeros(300, 2048), torch.zeros(1, 2048)
    weight[:, 0], x[0, 0] = sign, 1
    assert error(of(weight, kind)(x), torch.full((1, 300), float(sign))) < 1e-3


def test_nor_do_a_checkpoints():
    full, scales = functools.partial(torch.full, (1, 16, 64), dtype=torch.uint8), torch.ones(1, 16, 1)
    for source, value in (
        (checkpoints.w4a16(full(0xFF).view(torch.int32), scales), 7),
        (checkpoints.mxfp4(full(0x77), torch.full((1, 16, 4), 127, dtype=torch.uint8)), 6),
        (checkpoints.mxfp4(full(0xFF), torch.full((1, 16, 4), 127, dtype=torch.uint8)), -6),
        (checkpoints.eight_bits(full(127).view(torch.int8), scales, None, ()), 127),
    ):
        assert (
            error(Matrix(source)(torch.ones(1, source.inputs)), torch.full((1, 16), 1.0 * value * source.inputs)) < 1e-5
        )


def test_every_fp8_number_keeps_its_value():
    numbers = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float().nan_to_num()
    source = checkpoints.eight_bits(numbers.to(torch.float8_e4m3fn).view(1, 1, 256), torch.ones(1, 1, 1), None, ())
    assert torch.equal(Matrix(source)(torch.eye(256))[:, 0], numbers)


@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_float16_holds_bfloat16_of_any_size_exactly(size):
    weight = weights(40, 64) * size
    assert torch.equal(of(weight, Format.FLOAT16)(torch.eye(64)), weight.float().T)


def test_a_scale_that_would_overflow_is_refused():
    with pytest.raises(ValueError, match="A scale of 100 is too large"):
        Matrix(checkpoints.w4a16(torch.zeros(1, 16, 4, dtype=torch.int32), torch.full((1, 16, 1), 100.0)))


def test_int8_survives_an_outlier_that_meets_small_weights():
    weight, x = weights(300, 2048), torch.randn(8, 2048)
    weight[:, 17] /= 300
    x[:, 17] = 300
    assert error(of(weight, Format.ROTATED_INT8)(x), x @ weight.float().T) < 0.03


def test_the_test_notices_a_wrong_result(monkeypatch):
    multiply = Matrix.__call__
    monkeypatch.setattr(Matrix, "__call__", lambda self, rows: 1.001 * multiply(self, rows))
    assert kernels.problem_with("float16") == "its result is off by 0.10%"


def test_a_library_that_does_not_load_is_reported_by_its_cause(monkeypatch, tmp_path):
    for name in kernels.NEEDS:
        (tmp_path / f"{name}.so").write_text("cut")
    monkeypatch.setattr(kernels, "FOLDER", tmp_path)
    monkeypatch.setattr(checks, "load_operators", kernels.load_operators.__wrapped__)
    assert kernels.problem_with("int8").endswith(".so: file too short")

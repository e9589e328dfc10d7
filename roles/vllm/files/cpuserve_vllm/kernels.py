"""A linear layer's product, done by FBGEMM, the matrix library for x86-64 that comes inside PyTorch.

float16 stores each weight in 16 bits and computes in float32, which a CPU without bfloat16 instructions does well.
int8 stores and computes in 8 bits, and so changes the result a little.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

FBGEMM = torch.ops.quantized
# FBGEMM packs from float32, so a large matrix goes in parts. The planner allows memory for one part.
PART_ELEMENTS = 1 << 25
# AVX2's int8 instruction overflows with inputs of 8 bits. Other CPUs get 7 too, so that a fleet answers alike.
INPUT_LEVELS, WEIGHT_LEVELS = 63, 127
WIDEST_ROTATION = 2048
TINY = torch.finfo(torch.float32).tiny

# A compiled model cannot hold packed weights. It gets a tensor with an index into this list, read at each call.
_packed: list[list[Callable[[Tensor], Tensor]]] = []
_library = torch.library.Library("cpuserve", "DEF")
_library.define("multiply(Tensor rows, Tensor handle, int outputs) -> Tensor")


def _multiply(rows: Tensor, handle: Tensor, _outputs: int) -> Tensor:
    results = [part(rows) for part in _packed[int(handle)]]
    return results[0] if len(results) == 1 else torch.cat(results, 1)


_library.impl("multiply", _multiply, "CPU")
torch.library.register_fake("cpuserve::multiply", lambda rows, _handle, outputs: rows.new_empty(rows.shape[0], outputs))


class Product:
    """Takes the place of torch.nn.functional.linear for one weight. The compiler traces all but the packed parts."""

    # The most that a result may differ from float32's, as a share of its size.
    tolerance: float

    def __init__(self, weight: Tensor, _fused: Sequence[Tensor] = ()) -> None:
        self.outputs, self.inputs = weight.shape
        self.handle = torch.tensor(len(_packed))
        _packed.append([self.pack(part.float()) for part in parts_of(weight.detach())])

    def __call__(self, x: Tensor, _weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        # vLLM warms a vision tower up with gradients on, which would keep every layer's activations.
        result = self.multiply(x.detach().reshape(-1, self.inputs).float())
        return (result if bias is None else result + bias).to(x.dtype).view(*x.shape[:-1], self.outputs)

    @staticmethod
    def can_hold(weight: Tensor) -> bool:
        raise NotImplementedError

    def pack(self, part: Tensor) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def multiply(self, rows: Tensor) -> Tensor:
        return torch.ops.cpuserve.multiply(rows, self.handle, self.outputs)

    def release(self) -> None:
        _packed[int(self.handle)].clear()


class Float16Product(Product):
    tolerance = 1e-4

    @staticmethod
    def can_hold(weight: Tensor) -> bool:
        """bfloat16 has the wider range. FBGEMM would clip a weight above float16's, and blur those below it."""
        limits = torch.finfo(torch.float16)
        return bool(limits.tiny <= _largest(weight) <= limits.max)

    def pack(self, part: Tensor) -> Callable[[Tensor], Tensor]:
        packed = FBGEMM.linear_prepack_fp16(part, None)
        return lambda rows: FBGEMM.linear_dynamic_fp16.default(rows, packed)


class Int8Product(Product):
    """A few inputs of a language model are far larger than the rest, and would leave those no levels.

    Two steps spread them out, and each is undone in the weights, so that the product stays as it was. Inputs that meet
    small weights are shrunk, since those tend to be the large ones. Then all are mixed by a rotation.
    """

    tolerance = 0.04

    def __init__(self, weight: Tensor, fused: Sequence[Tensor] = ()) -> None:
        """``fused`` lists all the weights that vLLM would join into one layer with this one."""
        self.balance = _balance(fused or [weight])
        # Two narrow rotations, one across and one down a square of inputs, make a wide one for far less arithmetic.
        width = math.gcd(weight.shape[1], WIDEST_ROTATION)
        side = 1 << (width.bit_length() - 1) // 2
        self.down, self.across = _hadamard(side), _hadamard(width // side)
        super().__init__(weight)

    @staticmethod
    def can_hold(weight: Tensor) -> bool:
        return 0 < _largest(weight) < math.inf

    def pack(self, part: Tensor) -> Callable[[Tensor], Tensor]:
        rotated = self._rotate(part / self.balance)
        scales = torch.linalg.vector_norm(rotated, math.inf, 1).div(WEIGHT_LEVELS).clamp(min=TINY)
        levels = rotated.div_(scales[:, None]).round_().to(torch.int8)
        with warnings.catch_warnings():
            # PyTorch means to remove quantised tensors. Once it has, problem_with() reports that.
            warnings.simplefilter("ignore", UserWarning)
            zeros = torch.zeros(len(scales), dtype=torch.int64)
            quantised = torch._make_per_channel_quantized_tensor(levels, scales.double(), zeros, 0)
        packed = FBGEMM.linear_prepack(quantised, None)
        product = FBGEMM.linear_with_input_q_dq_qweight_dq_output_fp32.default
        return lambda rows: product(rows, 1 / INPUT_LEVELS, INPUT_LEVELS + 1, packed)

    def multiply(self, rows: Tensor) -> Tensor:
        """Each token has a scale of its own, so that its result does not depend on the others in the batch."""
        rotated = self._rotate(rows * self.balance)
        scales = rotated.abs().amax(1, keepdim=True).clamp(min=TINY)
        return super().multiply(rotated / scales) * scales

    def _rotate(self, rows: Tensor) -> Tensor:
        # As one flat product, because the compiler would first copy a stack of squares, a number at a time.
        squares = (rows.reshape(-1, self.across.shape[0]) @ self.across).view(-1, len(self.down), len(self.across))
        return torch.bmm(self.down.expand(squares.shape[0], -1, -1), squares).view(-1, self.inputs)


PRODUCTS: dict[str, type[Product]] = {"float16": Float16Product, "int8": Int8Product}
# A narrower layer, such as one that routes tokens to experts, is too small to gain from int8 and too touchy for it.
NARROW_OUTPUTS = 256


def product_for(weight: Tensor, weight_format: str, fused: Sequence[Tensor] = ()) -> Product | None:
    """None for a weight that must stay as it is."""
    if weight.is_meta or weight.ndim != 2 or not weight.numel():
        return None
    kind = PRODUCTS[weight_format] if sum(map(len, fused or [weight])) > NARROW_OUTPUTS else Float16Product
    return kind(weight, fused) if kind.can_hold(weight) else None


def parts_of(weight: Tensor) -> list[Tensor]:
    return list(weight.chunk(math.ceil(weight.numel() / PART_ELEMENTS)))


@functools.cache
def problem_with(weight_format: str) -> str | None:
    """Compares the kernel with PyTorch's float32 product, on this CPU. FBGEMM has other code for each batch size."""
    kind, chance = PRODUCTS[weight_format], torch.Generator().manual_seed(0)
    weight = torch.randn(264, 320, generator=chance, dtype=torch.float32).bfloat16()
    try:
        product = kind(weight)
        for tokens in (1, 5, 8, 131):
            x = torch.randn(tokens, 320, generator=chance, dtype=torch.float32)
            expected = x @ weight.float().T
            error = float((product(x) - expected).norm() / expected.norm())
            if not error <= kind.tolerance:
                return f"its result is off by {error:.2%}"
    except (AttributeError, RuntimeError, TypeError) as failure:
        return f"PyTorch {torch.__version__} cannot run it: {failure}".splitlines()[0]
    return None


def _largest(weight: Tensor) -> float:
    """NaN if any weight is."""
    return float(torch.stack(weight.aminmax()).abs().max())


def _balance(weights: Sequence[Tensor]) -> Tensor:
    """A factor for each input, from the size of its weights. Each row counts alike, as each gets its own scale."""
    parts = (part for weight in weights for part in weight.detach().split(256))
    squares = torch.stack([torch.nn.functional.normalize(part.float()).square().sum(0) for part in parts]).sum(0)
    return (squares / squares.mean()).pow(1 / 3).clamp(1 / 8, 8)


@functools.cache
def _hadamard(width: int) -> Tensor:
    matrix = torch.ones(1, 1, dtype=torch.float32)
    while len(matrix) < width:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    return matrix / math.sqrt(width)

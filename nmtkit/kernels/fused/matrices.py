"""Matrices of float32 or bfloat16, shared by torch and numba, and their products."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic, overload
from torch import Tensor

from nmtkit.kernels.compiler import cpu_features, inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    by_register,
    call,
    convert,
    load,
    load_lanes,
    reinterpret,
    splat_lanes,
    store,
)
from nmtkit.kernels.interface import Floats, Ints

Matrix = np.ndarray  # numpy and numba lack bfloat16, and hold it as uint16.
PANEL = 4 * LANES
_HAS_DOT = "avx512bf16" in cpu_features()


def as_array(tensor: Tensor) -> Matrix:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def as_tensor(array: Matrix) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Matrix:
    """Unlike numpy's arrays, torch's start on a cache line."""
    return as_array(torch.empty(shape, dtype=dtype))


def multiply(left: Matrix, right: Matrix) -> Matrix:
    return as_array(torch.mm(as_tensor(left), as_tensor(right)))


def read(array: Matrix, index: Any) -> Any:
    """A vector of float32, from array[index] on."""
    raise NotImplementedError("For compiled code only.")


def write(array: Matrix, index: Any, vector: Any) -> None:
    """Put a vector of float32 at array[index], rounded to the array's type."""
    raise NotImplementedError("For compiled code only.")


@overload(read, jit_options={"forceinline": True}, strict=False)
def _read(array: Any, index: Any) -> Any:
    def widened(array: Matrix, index: Any) -> Any:
        return reinterpret(convert(load(array, index), np.int32) << 16, np.float32)

    return widened if array.dtype == types.uint16 else lambda array, index: load(array, index)


@overload(write, jit_options={"forceinline": True}, strict=False)
def _write(array: Any, index: Any, vector: Any) -> Any:
    def rounded(array: Matrix, index: Any, vector: Any) -> None:
        store(array, index, convert((reinterpret(vector, np.int32) + 0x8000) >> 16, np.uint16))

    def unchanged(array: Matrix, index: Any, vector: Any) -> None:
        store(array, index, vector)

    return rounded if array.dtype == types.uint16 else unchanged


class RightOperand:
    """A matrix [inputs, outputs], or its transpose, that multiplies a few rows at every step.

    torch lays a bfloat16 matrix out anew for each product, which takes longer than multiplying the
    rows of one step. Where the processor has the instruction, it is laid out once for a batch.
    """

    def __init__(self, matrix: Matrix, transposed: bool) -> None:
        self.matrix, self.panels = matrix.T if transposed else matrix, None
        if _HAS_DOT and matrix.dtype == np.uint16:
            self.panels = _pack_transposed(matrix.view(np.int32)) if transposed else _pack(matrix)

    def add_product(self, x: Matrix, first: int, total: Floats) -> None:
        """Add to `total` as many columns of the product as it has, from column `first` on."""
        if self.panels is None:
            columns = as_tensor(self.matrix)[:, first : first + total.shape[1]]
            as_tensor(total).add_(as_tensor(x) @ columns)
        else:
            _multiply(x.view(np.int32), self.panels[first // PANEL :], total)


@inline
def _empty_panels(pairs: int, outputs: int) -> Ints:
    """[outputs / PANEL, inputs / 2, PANEL]: a lane holds the weights of two adjacent inputs."""
    return aligned(outputs // PANEL * pairs, PANEL, np.int32).reshape(-1, pairs, PANEL)


@kernel
def _pack(matrix: Matrix) -> Ints:
    panels = _empty_panels(len(matrix) // 2, matrix.shape[1])
    for pair in range(len(matrix) // 2):
        for panel in range(len(panels)):
            low = convert(load_lanes(matrix, (2 * pair, panel * PANEL), PANEL), np.int32)
            high = convert(load_lanes(matrix, (2 * pair + 1, panel * PANEL), PANEL), np.int32)
            store(panels, (panel, pair, 0), low + (high << 16))
    return panels


@kernel
def _pack_transposed(pairs: Ints) -> Ints:
    panels = _empty_panels(pairs.shape[1], len(pairs))
    for panel in range(len(panels)):
        for pair in range(pairs.shape[1]):
            for lane in range(PANEL):
                panels[panel, pair, lane] = pairs[np.uintp(panel * PANEL + lane), pair]
    return panels


@intrinsic
def _dot2(_: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    """Add to each lane of `sums` the product of its two bfloat16 `weights` and `inputs`."""

    def instruction(builder: Any, *operands: Any) -> Any:
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", operands[0].type, *operands)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return by_register(builder, instruction, LANES, arguments)

    return sums(sums, weights, inputs), emit


@kernel
def _multiply(pairs: Ints, panels: Ints, total: Floats) -> None:
    """Six rows at a time. Past the end the last row stands in, and gets the same sums again."""
    last = len(total) - 1
    for panel in range(total.shape[1] // PANEL):
        at = panel * PANEL
        for row in range(0, len(total), 6):
            r0, r1, r2 = np.uintp(row), np.uintp(min(row + 1, last)), np.uintp(min(row + 2, last))
            r3, r4 = np.uintp(min(row + 3, last)), np.uintp(min(row + 4, last))
            r5 = np.uintp(min(row + 5, last))
            s0, s1 = load_lanes(total, (r0, at), PANEL), load_lanes(total, (r1, at), PANEL)
            s2, s3 = load_lanes(total, (r2, at), PANEL), load_lanes(total, (r3, at), PANEL)
            s4, s5 = load_lanes(total, (r4, at), PANEL), load_lanes(total, (r5, at), PANEL)
            for pair in range(pairs.shape[1]):
                weights = load_lanes(panels, (panel, pair, 0), PANEL)
                s0 = _dot2(s0, weights, splat_lanes(pairs[r0, pair], PANEL))
                s1 = _dot2(s1, weights, splat_lanes(pairs[r1, pair], PANEL))
                s2 = _dot2(s2, weights, splat_lanes(pairs[r2, pair], PANEL))
                s3 = _dot2(s3, weights, splat_lanes(pairs[r3, pair], PANEL))
                s4 = _dot2(s4, weights, splat_lanes(pairs[r4, pair], PANEL))
                s5 = _dot2(s5, weights, splat_lanes(pairs[r5, pair], PANEL))
            store(total, (r0, at), s0)
            store(total, (r1, at), s1)
            store(total, (r2, at), s2)
            store(total, (r3, at), s3)
            store(total, (r4, at), s4)
            store(total, (r5, at), s5)

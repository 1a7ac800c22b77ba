"""Matrices of float32 or bfloat16. numpy and numba lack bfloat16, and hold it as uint16."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload
from torch import Tensor

from nmtkit.kernels.cpu.simd import convert, load, reinterpret, store

Matrix = np.ndarray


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

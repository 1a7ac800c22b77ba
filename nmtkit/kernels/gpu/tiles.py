"""What the kernels share: being launched, and reading and writing `width` columns of rows."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from nmtkit.kernels import fallback

# A running maximum starts here. From -inf, a block with nothing visible would give NaN.
LOWEST = constexpr(-1e30)
HIDDEN = constexpr(float("-inf"))


def launch(
    part: str, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any
) -> None:
    """`part` is given up if the kernel does not compile for these arguments, or does not fit."""
    try:
        # Triton uses the thread's current device, wherever the tensors are.
        with torch.cuda.device_of(arguments[0]):
            # Left unsaid, fused multiply-adds make Triton 3.9 warn that its default will change.
            kernel[grid](*arguments, **constants, enable_fp_fusion=True)
    except Exception as error:
        if fallback.is_out_of_memory(error):
            raise
        fallback.give_up({part: fallback.summary_of(error)})
        raise fallback.KernelError from error


def padded_width(width: int) -> int:
    """Blocks are powers of two, and `tl.dot` takes none under 16."""
    return max(16, triton.next_power_of_2(width))


@triton.jit
def locate(
    start: tensor,
    rows: tensor,
    real: tensor,
    stride: constexpr,
    width: constexpr,
    padded: constexpr,
) -> tuple:
    columns = tl.arange(0, padded)[None, :]
    # A cache can hold more than 2**31 numbers.
    places = start + rows.to(tl.int64)[:, None] * stride + columns
    return places, real[:, None] & (columns < width)


@triton.jit
def read(
    start: tensor,
    rows: tensor,
    real: tensor,
    stride: constexpr,
    width: constexpr,
    padded: constexpr,
) -> tensor:
    places, inside = locate(start, rows, real, stride, width, padded)
    return tl.load(places, inside, 0.0)


@triton.jit
def write(
    start: tensor, rows: tensor, real: tensor, stride: constexpr, width: constexpr, tile: tensor
) -> None:
    places, inside = locate(start, rows, real, stride, width, tile.shape[1])
    tl.store(places, tile.to(start.dtype.element_ty), inside)


@triton.jit
def at_distance(biases: tensor, distances: tensor, heads: constexpr, reach: constexpr) -> tensor:
    """Places in a table [2 reach + 1, heads], for the program's head."""
    clipped = tl.minimum(tl.maximum(distances, -reach), reach)
    return biases + (clipped + reach) * heads + tl.program_id(1)

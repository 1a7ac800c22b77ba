"""What the kernels share: reading and writing `width` columns of some rows."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# A running maximum starts here. From -inf, a block with nothing visible would give NaN.
LOWEST = constexpr(-1e30)
HIDDEN = constexpr(float("-inf"))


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

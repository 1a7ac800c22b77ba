"""Layer and RMS norm from float32 straight into the type that the next product takes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from nmtkit.kernels.gpu.tiles import launch, padded_width, read, write

_NUMBERS_IN_A_BLOCK = 4096


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float, dtype: torch.dtype
    ) -> Tensor:
        x, out = x.contiguous(), x.new_empty(x.shape, dtype=dtype)
        padded = padded_width(len(gain))
        block = max(1, _NUMBERS_IN_A_BLOCK // padded)
        ctx.grid = (triton.cdiv(len(x), block),)
        ctx.settings = len(x), float(epsilon), bias is not None, len(gain), padded, block
        ctx.save_for_backward(x, gain)
        launch("norm", _normalize, ctx.grid, x, gain, bias, out, *ctx.settings)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, gain = ctx.saved_tensors
        of_x, by_block = torch.empty_like(x), x.new_empty((*ctx.grid, 2, len(gain)))
        pull = gradients[0].contiguous()
        launch("norm", _norm_gradient, ctx.grid, x, gain, pull, of_x, by_block, *ctx.settings)
        of_gain, of_bias = by_block.sum(0).to(gain.dtype)
        return of_x, of_gain, of_bias if ctx.needs_input_grad[2] else None, None, None


@triton.jit
def _standardize(x: tensor, epsilon: tensor, centred: constexpr, width: constexpr) -> tuple:
    """The rows at unit size, and the factor that brought each there."""
    if centred:
        inside = tl.arange(0, x.shape[1])[None, :] < width
        x = tl.where(inside, x - tl.sum(x, 1)[:, None] / width, 0.0)
    factors = tl.rsqrt(tl.sum(x * x, 1) / width + epsilon)[:, None]
    return x * factors, factors


@triton.jit
def _vector(start: tensor, width: constexpr, padded: constexpr) -> tensor:
    columns = tl.arange(0, padded)
    return tl.load(start + columns, columns < width, 0.0).to(tl.float32)[None, :]


@triton.jit(do_not_specialize=["count"])
def _normalize(
    x: tensor,
    gain: tensor,
    bias: tensor,
    out: tensor,
    count: tensor,
    epsilon: tensor,
    centred: constexpr,
    width: constexpr,
    padded: constexpr,
    block: constexpr,
) -> None:
    rows = tl.program_id(0) * block + tl.arange(0, block)
    y, _ = _standardize(read(x, rows, rows < count, width, width, padded), epsilon, centred, width)
    y *= _vector(gain, width, padded)
    if centred:
        y += _vector(bias, width, padded)
    write(out, rows, rows < count, width, width, y)


@triton.jit(do_not_specialize=["count"])
def _norm_gradient(
    x: tensor,
    gain: tensor,
    of_out: tensor,
    of_x: tensor,
    by_block: tensor,
    count: tensor,
    epsilon: tensor,
    centred: constexpr,
    width: constexpr,
    padded: constexpr,
    block: constexpr,
) -> None:
    rows, columns = tl.program_id(0) * block + tl.arange(0, block), tl.arange(0, padded)
    real = rows < count
    y, factors = _standardize(read(x, rows, real, width, width, padded), epsilon, centred, width)
    pull = read(of_out, rows, real, width, width, padded).to(tl.float32)
    sums = by_block + tl.program_id(0).to(tl.int64) * 2 * width + columns
    tl.store(sums, tl.sum(tl.where(real[:, None], pull * y, 0.0), 0), columns < width)
    tl.store(sums + width, tl.sum(pull, 0), columns < width)
    pull *= _vector(gain, width, padded)
    along = y * tl.sum(pull * y, 1)[:, None]
    if centred:
        along += tl.sum(pull, 1)[:, None]
    write(of_x, rows, real, width, width, (pull - along / width) * factors)

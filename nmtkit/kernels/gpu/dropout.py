"""Dropout and the sum with the residual in one pass. Masks are drawn again, not stored."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from nmtkit.kernels.gpu.tiles import launch

_BLOCK = constexpr(2048)


class Mask(NamedTuple):
    """The rate and the seed are on the device, so that a recorded step can be given new ones."""

    rate: Tensor
    seed: Tensor
    number: int  # Within the step.


class FusedDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, mask: Mask) -> Tensor:
        ctx.mask, ctx.dtype = mask, x.dtype
        return _apply(x, residual, mask, x.dtype if residual is None else residual.dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        of_residual = gradients[0] if ctx.needs_input_grad[1] else None
        return _apply(gradients[0], None, ctx.mask, ctx.dtype), of_residual, None


def _apply(x: Tensor, residual: Tensor | None, mask: Mask, dtype: torch.dtype) -> Tensor:
    out = x.new_empty(x.shape, dtype=dtype)
    added = None if residual is None else residual.contiguous()
    grid = (triton.cdiv(x.numel(), _BLOCK.value),)
    launch("dropout", _drop, grid, x.contiguous(), added, out, *mask, x.numel())
    return out


@triton.jit(do_not_specialize=["number"])
def _drop(
    x: tensor,
    residual: tensor,
    out: tensor,
    rate: tensor,
    seed: tensor,
    number: tensor,
    count: tensor,
) -> None:
    block = tl.program_id(0).to(tl.int64)
    places, counters = block * _BLOCK + tl.arange(0, _BLOCK), tl.arange(0, _BLOCK // 4)
    a, b, c, d = tl.rand4x(tl.load(seed) + number, block * (_BLOCK // 4) + counters)
    draws, share = tl.interleave(tl.interleave(a, b), tl.interleave(c, d)), tl.load(rate)
    values = tl.load(x + places, places < count, 0.0).to(tl.float32)
    values *= tl.where(draws >= share, 1 / (1 - share), 0.0)
    if residual is not None:
        values += tl.load(residual + places, places < count, 0.0)
    tl.store(out + places, values, places < count)

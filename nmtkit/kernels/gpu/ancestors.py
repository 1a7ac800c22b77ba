"""Attention of single queries to the cache entries that a `Lookup` names."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from nmtkit.kernels.gpu.tiles import HIDDEN, LOWEST, at_distance, launch, padded_width, read
from nmtkit.kernels.interface import AttentionSpec

_BLOCK = 32


def attend_to_entries(
    queries: Tensor,
    cache: Tensor,
    table: Tensor,
    rows: Tensor,
    lengths: Tensor,
    biases: Tensor | None,
    spec: AttentionSpec,
) -> Tensor:
    """`biases` is [2 reach + 1, heads], by distance."""
    contexts, width = queries.new_empty(queries.shape), queries.shape[1] // spec.heads
    launch(
        "cached_attention",
        _attend,
        (len(queries), spec.heads),
        *(queries, cache, table, rows, lengths, biases, contexts, table.stride(0), spec.scale),
        query_stride=queries.stride(0),
        heads=spec.heads,
        width=width,
        padded=padded_width(width),
        reach=spec.relative.reach if spec.relative else 0,
        block=_BLOCK,
        num_warps=2,
    )
    return contexts


@triton.jit(do_not_specialize=["table_stride"])
def _attend(
    queries: tensor,
    cache: tensor,
    table: tensor,
    rows: tensor,
    lengths: tensor,
    biases: tensor,
    contexts: tensor,
    table_stride: tensor,
    scale: tensor,
    query_stride: constexpr,
    heads: constexpr,
    width: constexpr,
    padded: constexpr,
    reach: constexpr,
    block: constexpr,
) -> None:
    n, head, columns = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, padded)
    query = tl.load(queries + n * query_stride + head * width + columns, columns < width, 0.0)
    query = query.to(tl.float32) * scale
    lineage = table + tl.load(rows + n).to(tl.int64) * table_stride
    length = tl.load(lengths + n).to(tl.int32)
    peak, total = tl.full((), LOWEST, tl.float32), tl.zeros((), tl.float32)
    context = tl.zeros((padded,), tl.float32)
    for start in range(0, length, block):
        places = start + tl.arange(0, block)
        real = places < length
        entries = tl.load(lineage + places, real, 0)
        keys = read(cache + head * width, entries, real, 2 * heads * width, width, padded)
        values = read(
            cache + (heads + head) * width, entries, real, 2 * heads * width, width, padded
        )
        scores = tl.sum(keys.to(tl.float32) * query[None, :], 1)
        if biases is not None:
            scores += tl.load(at_distance(biases, places - (length - 1), heads, reach))
        scores = tl.where(real, scores, HIDDEN)
        higher = tl.maximum(peak, tl.max(scores, 0))
        weights, fading = tl.exp(scores - higher), tl.exp(peak - higher)
        context = context * fading + tl.sum(weights[:, None] * values.to(tl.float32), 0)
        peak, total = higher, total * fading + tl.sum(weights, 0)
    context = (context / total).to(contexts.dtype.element_ty)
    tl.store(contexts + (n * heads + head) * width + columns, context, columns < width)

"""Attention within packed sentences, and its gradient, without ever storing the weights.

A program takes one head of a block of consecutive tokens, wherever sentences begin, and hides the
pairs whose owners (their sentences) differ. So launches depend on the number of tokens alone.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from nmtkit.kernels.gpu.tiles import HIDDEN, LOWEST, at_distance, launch, padded_width, read, write
from nmtkit.kernels.interface import AttentionSpec

_BLOCK = constexpr(32)  # About a sentence.
_kernel = triton.jit(do_not_specialize=["count"])


class PackedAttention(torch.autograd.Function):
    """Offsets may end with empty sentences. `biases` is [2 reach + 1, heads], by distance."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys_values: Tensor,
        biases: Tensor | None,
        query_offsets: Tensor,
        key_offsets: Tensor,
        spec: AttentionSpec,
    ) -> Tensor:
        query_owners = key_owners = _owners(query_offsets, len(queries))
        if key_offsets is not query_offsets:
            key_owners = _owners(key_offsets, len(keys_values))
        contexts = queries.new_empty(queries.shape)
        normalizers = queries.new_empty((len(queries), spec.heads), dtype=torch.float32)
        given = queries, keys_values, biases, query_owners, key_owners, normalizers
        _launch(_forward, spec, len(queries), *given, key_offsets, contexts)
        ctx.save_for_backward(*given, query_offsets, key_offsets, contexts)
        ctx.spec = spec
        return contexts

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        *given, query_offsets, key_offsets, contexts = ctx.saved_tensors
        queries, keys_values, biases, _, _, normalizers = given
        given += gradients[0].contiguous(), torch.empty_like(normalizers)
        of_queries, of_keys_values = (x.new_empty(x.shape) for x in (queries, keys_values))
        of_biases = None if biases is None else torch.zeros_like(biases)
        own = key_offsets, contexts, of_queries, of_biases
        _launch(_query_gradient, ctx.spec, len(queries), *given, *own)
        _launch(_key_gradient, ctx.spec, len(keys_values), *given, query_offsets, of_keys_values)
        return of_queries, of_keys_values, of_biases, None, None, None


def _owners(offsets: Tensor, count: int) -> Tensor:
    tokens = torch.arange(count, dtype=offsets.dtype, device=offsets.device)
    return torch.searchsorted(offsets[1:], tokens, right=True, out_int32=True)


def _launch(
    kernel: Any, spec: AttentionSpec, count: int, queries: Tensor, keys_values: Tensor, *rest: Any
) -> None:
    width = queries.shape[1] // spec.heads
    launch(
        "attention",
        kernel,
        (triton.cdiv(count, _BLOCK.value), spec.heads),
        *(queries, keys_values, *rest, count, spec.scale),
        query_stride=queries.stride(0),
        key_stride=keys_values.stride(0),
        heads=spec.heads,
        width=width,
        padded=padded_width(width),
        causal=spec.causal,
        reach=spec.relative.reach if spec.relative else 0,
        num_stages=2,
    )


@triton.jit
def _own_block(owners: tensor, other_offsets: tensor, count: tensor) -> tuple:
    """The program's tokens, their owners or -1, and the span of those on the other side."""
    start = tl.program_id(0) * _BLOCK
    tokens, last = start + tl.arange(0, _BLOCK), tl.minimum(start + _BLOCK, count) - 1
    first = tl.load(other_offsets + tl.load(owners + start))
    end = tl.load(other_offsets + tl.load(owners + last) + 1)
    return tokens, tl.load(owners + tokens, tokens < count, -1), first, end


@triton.jit
def _product(left: tensor, right: tensor) -> tensor:
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _bias(
    scores: tensor,
    visible: tensor,
    distances: tensor,
    biases: tensor,
    heads: constexpr,
    causal: constexpr,
    reach: constexpr,
) -> tensor:
    if biases is not None:
        scores += tl.load(at_distance(biases, distances, heads, reach))
    if causal:
        visible &= distances <= 0
    return tl.where(visible, scores, HIDDEN)


@_kernel
def _forward(
    queries: tensor,
    keys_values: tensor,
    biases: tensor,
    query_owners: tensor,
    key_owners: tensor,
    normalizers: tensor,
    key_offsets: tensor,
    contexts: tensor,
    count: tensor,
    scale: tensor,
    query_stride: constexpr,
    key_stride: constexpr,
    heads: constexpr,
    width: constexpr,
    padded: constexpr,
    causal: constexpr,
    reach: constexpr,
) -> None:
    head = tl.program_id(1)
    rows, owners, first, end = _own_block(query_owners, key_offsets, count)
    if causal:
        end = tl.minimum(end, (tl.program_id(0) + 1) * _BLOCK)
    asking = read(queries + head * width, rows, rows < count, query_stride, width, padded)
    peak, total = tl.full((_BLOCK,), LOWEST, tl.float32), tl.zeros((_BLOCK,), tl.float32)
    context = tl.zeros((_BLOCK, padded), tl.float32)
    for start in range(first, end, _BLOCK):
        seen = start + tl.arange(0, _BLOCK)
        real = seen < end
        keys = read(keys_values + head * width, seen, real, key_stride, width, padded)
        values = read(keys_values + (heads + head) * width, seen, real, key_stride, width, padded)
        visible = owners[:, None] == tl.load(key_owners + seen, real, -2)[None, :]
        scores = _product(asking, tl.trans(keys)) * scale
        scores = _bias(scores, visible, seen[None, :] - rows[:, None], biases, heads, causal, reach)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        context = context * fading[:, None] + _product(weights, values)
        peak, total = higher, total * fading + tl.sum(weights, 1)
    total = tl.where(rows < count, total, 1.0)
    context /= total[:, None]
    write(contexts + head * width, rows, rows < count, heads * width, width, context)
    tl.store(normalizers + rows * heads + head, peak + tl.log(total), rows < count)


@_kernel
def _query_gradient(
    queries: tensor,
    keys_values: tensor,
    biases: tensor,
    query_owners: tensor,
    key_owners: tensor,
    normalizers: tensor,
    of_contexts: tensor,
    baselines: tensor,
    key_offsets: tensor,
    contexts: tensor,
    of_queries: tensor,
    of_biases: tensor,
    count: tensor,
    scale: tensor,
    query_stride: constexpr,
    key_stride: constexpr,
    heads: constexpr,
    width: constexpr,
    padded: constexpr,
    causal: constexpr,
    reach: constexpr,
) -> None:
    """Also leaves `baselines`, each context times its gradient, for `_key_gradient`."""
    head = tl.program_id(1)
    rows, owners, first, end = _own_block(query_owners, key_offsets, count)
    if causal:
        end = tl.minimum(end, (tl.program_id(0) + 1) * _BLOCK)
    asking = read(queries + head * width, rows, rows < count, query_stride, width, padded)
    pull = read(of_contexts + head * width, rows, rows < count, heads * width, width, padded)
    context = read(contexts + head * width, rows, rows < count, heads * width, width, padded)
    baseline = tl.sum(pull.to(tl.float32) * context.to(tl.float32), 1)
    tl.store(baselines + rows * heads + head, baseline, rows < count)
    normalizer = tl.load(normalizers + rows * heads + head, rows < count, 0.0)
    gradient = tl.zeros((_BLOCK, padded), tl.float32)
    for start in range(first, end, _BLOCK):
        seen = start + tl.arange(0, _BLOCK)
        real, distances = seen < end, seen[None, :] - rows[:, None]
        keys = read(keys_values + head * width, seen, real, key_stride, width, padded)
        values = read(keys_values + (heads + head) * width, seen, real, key_stride, width, padded)
        visible = owners[:, None] == tl.load(key_owners + seen, real, -2)[None, :]
        scores = _product(asking, tl.trans(keys)) * scale
        scores = _bias(scores, visible, distances, biases, heads, causal, reach)
        weights = tl.exp(scores - normalizer[:, None])
        of_scores = weights * (_product(pull, tl.trans(values)) - baseline[:, None])
        gradient += _product(of_scores, keys)
        if biases is not None:
            places = at_distance(of_biases, distances, heads, reach)
            tl.atomic_add(places, of_scores, visible, sem="relaxed")
    write(of_queries + head * width, rows, rows < count, heads * width, width, gradient * scale)


@_kernel
def _key_gradient(
    queries: tensor,
    keys_values: tensor,
    biases: tensor,
    query_owners: tensor,
    key_owners: tensor,
    normalizers: tensor,
    of_contexts: tensor,
    baselines: tensor,
    query_offsets: tensor,
    of_keys_values: tensor,
    count: tensor,
    scale: tensor,
    query_stride: constexpr,
    key_stride: constexpr,
    heads: constexpr,
    width: constexpr,
    padded: constexpr,
    causal: constexpr,
    reach: constexpr,
) -> None:
    """Here scores have a row for each key."""
    head = tl.program_id(1)
    seen, owners, first, end = _own_block(key_owners, query_offsets, count)
    if causal:
        first = tl.program_id(0) * _BLOCK
    own = seen < count
    keys = read(keys_values + head * width, seen, own, key_stride, width, padded)
    values = read(keys_values + (heads + head) * width, seen, own, key_stride, width, padded)
    of_keys = tl.zeros((_BLOCK, padded), tl.float32)
    of_values = tl.zeros((_BLOCK, padded), tl.float32)
    for start in range(first, end, _BLOCK):
        rows = start + tl.arange(0, _BLOCK)
        real = rows < end
        asking = read(queries + head * width, rows, real, query_stride, width, padded)
        pull = read(of_contexts + head * width, rows, real, heads * width, width, padded)
        visible = owners[:, None] == tl.load(query_owners + rows, real, -2)[None, :]
        scores = _product(keys, tl.trans(asking)) * scale
        scores = _bias(scores, visible, seen[:, None] - rows[None, :], biases, heads, causal, reach)
        weights = tl.exp(scores - tl.load(normalizers + rows * heads + head, real, 0.0)[None, :])
        baseline = tl.load(baselines + rows * heads + head, real, 0.0)
        of_scores = weights * (_product(values, tl.trans(pull)) - baseline[None, :])
        of_values += _product(weights, pull)
        of_keys += _product(of_scores, asking)
    write(of_keys_values + head * width, seen, own, 2 * heads * width, width, of_keys * scale)
    write(of_keys_values + (heads + head) * width, seen, own, 2 * heads * width, width, of_values)

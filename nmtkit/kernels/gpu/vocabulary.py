"""Passes over rows of logits: the best allowed tokens, and the loss with its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from nmtkit.kernels.gpu.tiles import HIDDEN, LOWEST, launch
from nmtkit.kernels.trainable import Objective

_LANES = constexpr(1024)


def best_tokens(
    logits: Tensor, k: int, classes: Tensor, allowed: Tensor, banned: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Log-probabilities and tokens as in `Head.top_k`, and each row's log-normalizer, [N, 1].

    A row with a logit that overflowed has only NaN, which no search accepts.
    """
    count, size = logits.shape
    log_probs = logits.new_empty((count, k), dtype=torch.float32)
    tokens, normalizers = torch.empty_like(log_probs, dtype=torch.int32), log_probs.new_empty(count)
    launch(
        "top_k",
        _best_tokens,
        (count,),
        *(logits, classes, allowed, banned, log_probs, tokens, normalizers, k, banned.shape[1]),
        size=size,
        class_count=allowed.shape[1],
        depth=triton.next_power_of_2(triton.cdiv(size, _LANES.value)),
    )
    return log_probs, tokens, normalizers[:, None]


def differentiate(
    logits: Tensor, labels: Tensor, objective: Objective, loss_scale: Tensor
) -> Tensor:
    """Replace logits [passes, N, V] by their gradient; return each label's loss."""
    passes, count, size = logits.shape
    losses = logits.new_empty(count, dtype=torch.float32)
    launch(
        "loss",
        _differentiate,
        (count,),
        *(logits, labels, loss_scale, losses, count, *objective),
        size=size,
        passes=passes,
    )
    return losses


@triton.jit
def _block_of(row: tensor, tokens: tensor, size: constexpr) -> tensor:
    return tl.load(row + tokens, tokens < size, HIDDEN).to(tl.float32)


@triton.jit
def _log_normalizer(row: tensor, size: constexpr) -> tensor:
    peaks, totals = tl.full((_LANES,), LOWEST, tl.float32), tl.zeros((_LANES,), tl.float32)
    for start in range(0, size, _LANES):
        logits = _block_of(row, start + tl.arange(0, _LANES), size)
        higher = tl.maximum(peaks, logits)
        peaks, totals = higher, totals * tl.exp(peaks - higher) + tl.exp(logits - higher)
    peak = tl.max(peaks, 0)
    return peak + tl.log(tl.sum(totals * tl.exp(peaks - peak), 0))


@triton.jit
def _if_allowed(
    row: tensor, tokens: tensor, classes: tensor, allowed: tensor, size: constexpr
) -> tensor:
    logits = _block_of(row, tokens, size)
    permits = tl.load(allowed + tl.load(classes + tokens, tokens < size, 0))
    return tl.where((permits != 0) & (logits > HIDDEN), logits, HIDDEN)  # Which also drops NaN.


@triton.jit
def _is_among(token: tensor, others: tensor, count: tensor) -> tensor:
    matches = tl.zeros((32,), tl.int32)
    for start in range(0, count, 32):
        places = start + tl.arange(0, 32)
        matches += (tl.load(others + places, places < count, -1) == token).to(tl.int32)
    return tl.sum(matches, 0) > 0


@triton.jit(do_not_specialize=["k", "ban_count"])
def _best_tokens(
    logits: tensor,
    classes: tensor,
    allowed: tensor,
    banned: tensor,
    log_probs: tensor,
    tokens: tensor,
    normalizers: tensor,
    k: tensor,
    ban_count: tensor,
    size: constexpr,
    class_count: constexpr,
    depth: constexpr,
) -> None:
    """Token t lies in lane t % LANES. Taking the best of all reads only its lane again."""
    n, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, _LANES)
    row, permits = logits + n * size, allowed + n * class_count
    normalizer = _log_normalizer(row, size)
    tl.store(normalizers + n, normalizer)
    leaders = tl.full((_LANES,), HIDDEN, tl.float32)
    for start in range(0, size, _LANES):
        leaders = tl.maximum(leaders, _if_allowed(row, start + lanes, classes, permits, size))
    # Tokens are taken by falling logit, then by lane, then by their place in the lane.
    found, last_logit = tl.zeros((), tl.int32), tl.full((), float("inf"), tl.float32)
    last_order = tl.full((), -1, tl.int32)
    while found < k:
        best = tl.max(leaders, 0)
        lane = tl.min(tl.where(leaders == best, lanes, _LANES), 0)
        members, orders = lane + _LANES * tl.arange(0, depth), lane * depth + tl.arange(0, depth)
        values = _if_allowed(row, members, classes, permits, size)
        left = (values < last_logit) | (orders > last_order)
        place = tl.min(tl.where(left & (values == best), tl.arange(0, depth), depth), 0)
        last_logit, last_order = best, lane * depth + place
        left = (values < best) | ((values == best) & (orders > last_order))
        leaders = tl.where(lanes == lane, tl.max(tl.where(left, values, HIDDEN), 0), leaders)
        token = tl.where(best > HIDDEN, lane + _LANES * place, 0)
        taken = (best == HIDDEN) | ~_is_among(token, banned + n * ban_count, ban_count)
        tl.store(log_probs + n * k + found, best - normalizer, taken)
        tl.store(tokens + n * k + found, token, taken)
        found += taken.to(tl.int32)


@triton.jit(do_not_specialize=["count"])
def _differentiate(
    logits: tensor,
    labels: tensor,
    loss_scale: tensor,
    losses: tensor,
    count: tensor,
    smoothing: tensor,
    agreement: tensor,
    size: constexpr,
    passes: constexpr,
) -> None:
    n = tl.program_id(0).to(tl.int64)
    label, row, other_row = tl.load(labels + n), logits + n * size, logits + (count + n) * size
    share = tl.where(label >= 0, tl.load(loss_scale) / passes, 0.0)
    normalizer = _log_normalizer(row, size)
    if passes == 2:
        other_normalizer = _log_normalizer(other_row, size)
    # Read on its own, the label's logit could already have been replaced by another warp.
    shortfalls = tl.zeros((_LANES,), tl.float32)
    for start in range(0, size, _LANES):
        tokens = start + tl.arange(0, _LANES)
        wanted = smoothing / size + tl.where(tokens == label, 1 - smoothing, 0.0)
        log_probs = _block_of(row, tokens, size) - normalizer
        shortfalls -= tl.where(tokens == label, log_probs, 0.0)
        pull = tl.exp(log_probs) - wanted
        if passes == 2:
            log_probs = _block_of(other_row, tokens, size) - other_normalizer
            shortfalls -= tl.where(tokens == label, log_probs, 0.0)
            other_pull = tl.exp(log_probs) - wanted
            apart = agreement * (pull - other_pull)
            pull += apart
            tl.store(other_row + tokens, (other_pull - apart) * share, tokens < size)
        tl.store(row + tokens, pull * share, tokens < size)
    tl.store(losses + n, tl.sum(shortfalls, 0) / passes)

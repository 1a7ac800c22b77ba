"""What needs a whole distribution over the next token: sampling and ensembles."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    exp,
    load,
    max_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
)
from nmtkit.kernels.interface import Array, Choices, Floats, Head, Ints, Lookup, Packed
from nmtkit.search.interface import Steps

# The vector `exp` never gives 0. Less this, it does so for -inf.
_VANISHING = 1e-37


def sample(
    head: Head, states: Array, choices: Choices, uniforms: Floats, config: SearchConfig
) -> tuple[Floats, Ints]:
    """Like `Head.top_k` with k = 1, for a token drawn by each row's number in [0, 1)."""
    settings = uniforms, float(config.temperature), float(config.sampling_topp)
    if config.sampling_topk:
        k = min(config.sampling_topk, len(choices.classes))
        log_probs, tokens = head.top_k(states, k, choices)
        columns = np.tile(np.arange(k - 1, log_probs.shape[1]), (len(log_probs), 1))
        columns[:, :1] = _draw(log_probs[:, :k], *settings)
        return np.take_along_axis(log_probs, columns, 1), np.take_along_axis(tokens, columns, 1)
    return _choose(head.log_probs(states), choices, lambda allowed: _draw(allowed, *settings))


def _choose(
    log_probs: Floats, choices: Choices, pick: Callable[[Floats], Ints]
) -> tuple[Floats, Ints]:
    """Like `Head.top_k`, for the tokens that `pick` finds once refused ones are set to -inf."""
    asked = choices.asked
    asked_scores = np.where(asked < 0, -np.inf, np.take_along_axis(log_probs, asked, 1))
    _refuse(log_probs, choices)
    tokens = pick(log_probs).astype(np.int32)
    scores = np.hstack([np.take_along_axis(log_probs, tokens, 1), asked_scores])
    return scores, np.hstack([tokens, asked])


@kernel
def _refuse(log_probs: Floats, choices: Choices) -> None:
    for row in range(len(log_probs)):
        for token in range(len(choices.classes)):
            if not choices.allowed[row, np.uint32(choices.classes[token])]:
                log_probs[row, token] = -np.inf
        for token in choices.banned[row]:
            if token >= 0:
                log_probs[row, token] = -np.inf


@kernel
def _draw(log_probs: Floats, uniforms: Floats, temperature: float, top_p: float) -> Ints:
    """A column for each row, [N, 1]. It is 0 if the row has no finite score."""
    count, size = log_probs.shape
    drawn, weights = np.zeros((count, 1), np.int32), aligned(1, size + -size % LANES, np.float32)
    for row in range(count):
        weights[0, size:], peaks = -np.inf, splat(-np.inf)
        for column in range(size):
            weights[0, column] = log_probs[row, column]
        for at in range(0, size, LANES):
            peaks = maximum(peaks, load(weights, (0, at)))
        best = max_lanes(peaks)
        if not np.isfinite(best):
            continue
        for at in range(0, size, LANES):
            powers = exp((load(weights, (0, at)) - best) / temperature)
            store(weights, (0, at), maximum(powers - _VANISHING, 0.0))
        if top_p < 1:
            _keep_nucleus(weights[0], top_p)
        left = min(uniforms[row], 1 - 1e-9) * _total(weights[0])  # Whatever the rounding.
        for at in range(0, size, LANES):  # Whole vectors are skipped, and then single columns.
            mass = sum_lanes(load(weights, (0, at)))
            if mass > 0 and left <= mass:
                for column in range(at, at + LANES):
                    if weights[0, column] > 0 and left >= 0:
                        drawn[row, 0], left = column, left - weights[0, column]
                break
            left -= mass
    return drawn


@inline
def _total(weights: Floats) -> float:
    total = 0.0
    for at in range(0, len(weights), LANES):
        total += sum_lanes(load(weights, at))
    return total


@inline
def _keep_nucleus(weights: Floats, share: float) -> None:
    """Zero all but the heaviest, which together hold that share."""
    total = _total(weights)
    # All that are lighter than this hold less than the rest, so they need no sorting.
    floor, count = total * (1 - share) / len(weights), 0
    heavy = np.empty_like(weights)
    for weight in weights:
        heavy[count], count = weight, count + (weight >= floor)
    held = least = 0.0
    for weight in np.sort(heavy[:count])[::-1]:
        held, least = held + weight, weight
        if held >= share * total:
            break
    for column in range(len(weights)):
        weights[column] *= weights[column] >= least


class Ensemble:
    """Its decoder states are a list of its members', and it is its own head."""

    def __init__(self, members: Sequence[Steps]) -> None:
        self.members, self.head = members, self
        self.lead_in = members[0].lead_in

    def admit(self, sources: Packed, entries: Ints) -> None:
        for member in self.members:
            member.admit(sources, entries)

    def prefill(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        for member in self.members:
            member.prefill(tokens, ancestors, sources)

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> list[Array]:
        return [member.step(tokens, ancestors, sources) for member in self.members]

    def log_probs(self, states: list[Array]) -> Floats:
        pairs = zip(self.members, states, strict=True)
        total = sum(np.exp(member.head.log_probs(own)) for member, own in pairs)
        return np.log(np.maximum(total / len(self.members), np.finfo(np.float32).tiny))

    def top_k(self, states: list[Array], k: int, choices: Choices) -> tuple[Floats, Ints]:
        def best(allowed: Floats) -> Any:
            tokens = np.argpartition(allowed, -k)[:, -k:]
            return np.take_along_axis(
                tokens, np.argsort(-np.take_along_axis(allowed, tokens, 1)), 1
            )

        return _choose(self.log_probs(states), choices, best)

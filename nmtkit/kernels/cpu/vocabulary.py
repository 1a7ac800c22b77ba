"""The output layer, log-softmax and top-k in one pass that never holds all logits."""

from typing import Any

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.linear import BLOCK, PANEL, multiply, quantize
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    any_above,
    exp,
    load,
    max_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
)
from nmtkit.kernels.interface import Choices, Floats, Ints

SPAN = 256  # Logits computed at a time for each row.
_NEGLIGIBLE = np.float32(18)  # Nats behind the best at which a logit adds nothing in float32.


@inline
def _peak(logits: Floats, row: int) -> Any:
    first, second = load(logits, (row, 0)), load(logits, (row, LANES))
    for at in range(2 * LANES, SPAN, 2 * LANES):
        first = maximum(first, load(logits, (row, at)))
        second = maximum(second, load(logits, (row, at + LANES)))
    return max_lanes(maximum(first, second))


@inline
def _add_mass(logits: Floats, row: int, peak: float, peaks: Floats, masses: Floats) -> None:
    """Keep the sum of exp(logit - peaks[row]) in the lanes of masses[row]."""
    mass = load(masses, (row, 0))
    if peak > peaks[row]:
        mass = mass * exp(splat(peaks[row] - peak))
        peaks[row] = peak
    for at in range(0, SPAN, LANES):
        mass += exp(load(logits, (row, at)) - peaks[row])
    store(masses, (row, 0), mass)


@inline
def _permits(choices: Choices, row: int, token: int) -> bool:
    permitted = choices.allowed[row, choices.classes[token]]
    for column in range(choices.banned.shape[1]):
        permitted &= choices.banned[row, column] != token
    return permitted


@inline
def _insert(scores: Floats, tokens: Ints, row: int, k: int, score: float, token: int) -> None:
    place = k - 1
    while place and scores[row, place - 1] < score:
        scores[row, place], tokens[row, place] = scores[row, place - 1], tokens[row, place - 1]
        place -= 1
    scores[row, place], tokens[row, place] = score, token


@kernel
def top_k(
    states: Floats, panels: Ints, affine: Floats, k: int, choices: Choices
) -> tuple[Floats, Ints]:
    """`panels` covers whole spans, with a bias of -inf beyond the vocabulary."""
    asked = choices.asked
    scores = np.full((len(states), k + asked.shape[1]), -np.inf, np.float32)
    tokens = np.zeros(scores.shape, np.int32)
    no_norm = np.empty((0, 0), np.float32)
    for first in range(0, len(states), BLOCK):
        count = min(BLOCK, len(states) - first)
        inputs = quantize(states[first : first + count], no_norm, np.bool_(True))
        logits = aligned(count, SPAN, np.float32)
        peaks, masses = np.full(count, -np.inf, np.float32), np.zeros((count, LANES), np.float32)
        for start in range(0, len(panels) * PANEL, SPAN):
            span = slice(start // PANEL, (start + SPAN) // PANEL)
            multiply(inputs, panels[span], affine[span], np.bool_(False), logits)
            for local in range(count):
                row = first + local
                for column in range(asked.shape[1]):
                    token = asked[row, column]
                    if start <= token < start + SPAN:
                        scores[row, k + column] = logits[local, token - start]
                        tokens[row, k + column] = token
                peak = _peak(logits, local)
                if peak > peaks[local] - _NEGLIGIBLE:
                    _add_mass(logits, local, peak, peaks, masses)
                margin = choices.margins[row]
                bar = max(scores[row, k - 1], scores[row, 0] - margin)
                for at in range(0, SPAN if peak > bar else 0, LANES):
                    for place in range(at, at + LANES * any_above(load(logits, (local, at)), bar)):
                        if logits[local, place] > bar and _permits(choices, row, start + place):
                            _insert(scores, tokens, row, k, logits[local, place], start + place)
                            bar = max(scores[row, k - 1], scores[row, 0] - margin)
        for local in range(count):
            normalizer = peaks[local] + np.log(sum_lanes(load(masses, (local, 0))))
            for column in range(scores.shape[1]):
                scores[first + local, column] -= normalizer
    return scores, tokens

"""The loss of a span of logits, and its gradient, in one pass while they are in the cache."""

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    exp,
    fma,
    load,
    max_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
)
from nmtkit.kernels.fused.storage import Matrix, read, write
from nmtkit.kernels.interface import Floats, Ints
from nmtkit.kernels.trainable import IGNORED


@inline
def _exponentiate(logits: Matrix, out: Floats) -> float:
    """Fill `out` with exp(logits - their maximum); return the sum."""
    size = len(logits)
    peaks, totals = splat(-np.inf), splat(0)
    for start in range(0, size, LANES):
        at = min(start, size - LANES)  # The last vector overlaps the one before.
        store(out, at, read(logits, at))
        peaks = maximum(peaks, read(logits, at))
    out[size:] = -np.inf
    peak = max_lanes(peaks)
    for at in range(0, size, LANES):
        power = exp(load(out, at) - peak)
        store(out, at, power)
        totals += power
    return sum_lanes(totals)


@kernel
def differentiate(
    logits: Matrix, labels: Ints, smoothing: float, agreement: float, powers: Floats
) -> float:
    """Replace logits [passes, N, V] by their gradient; return the negative log-likelihood.

    `powers` is scratch space: for each pass, V rounded up to whole vectors.
    """
    passes, _, size = logits.shape
    totals = np.empty(passes, np.float32)
    loss = 0.0
    for row, label in enumerate(labels):
        if label == IGNORED:
            logits[:, row] = 0
            continue
        for this in range(passes):
            totals[this] = _exponentiate(logits[this, row], powers[this])
            loss -= np.log(powers[this, label] / np.float64(totals[this]))
            # Taken from both passes, the label cancels in their difference.
            powers[this, label] -= (1 - smoothing) * totals[this]
        for this in range(passes):
            other = passes - 1 - this
            own_share, other_share = (1 + agreement) / totals[this], -agreement / totals[other]
            for start in range(0, size, LANES):
                at = min(start, size - LANES)
                pull = fma(load(powers, (other, at)), other_share, -smoothing / size)
                write(logits, (this, row, at), fma(load(powers, (this, at)), own_share, pull))
    return loss

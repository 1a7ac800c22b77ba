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
def _exponentiate(logits: Matrix, label: int, out: Floats) -> tuple[float, float]:
    """Fill `out` with exp(logits - their maximum); return the sum, and the label's loss."""
    size = len(logits)
    peaks, totals = splat(-np.inf), splat(0)
    for start in range(0, size, LANES):
        at = min(start, size - LANES)  # The last vector overlaps the one before.
        store(out, at, read(logits, at))
        peaks = maximum(peaks, read(logits, at))
    out[size:] = -np.inf
    peak = max_lanes(peaks)
    shortfall = peak - out[label]
    for at in range(0, size, LANES):
        power = exp(load(out, at) - peak)
        store(out, at, power)
        totals += power
    total = sum_lanes(totals)
    return total, shortfall + np.log(total)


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
            totals[this], row_loss = _exponentiate(logits[this, row], label, powers[this])
            loss += row_loss
            # Taken from both passes, the label cancels in their difference.
            powers[this, label] -= (1 - smoothing) * totals[this]
        for this in range(passes):
            other = passes - 1 - this
            own_share = (1 + agreement) / totals[this] / passes
            other_share = -agreement / totals[other] / passes
            for start in range(0, size, LANES):
                at = min(start, size - LANES)
                pull = fma(load(powers, (other, at)), other_share, -smoothing / size / passes)
                write(logits, (this, row, at), fma(load(powers, (this, at)), own_share, pull))
    return loss / passes

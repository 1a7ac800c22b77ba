"""The row-by-row work between matrix products, forward and backward.

A name with a leading `d_` is the loss's gradient on that value. Gradients of parameters and of
the residual stream are added to; all others are overwritten.
"""

from typing import Any, NamedTuple

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    GELU_POLYNOMIAL,
    LANES,
    accumulate,
    activation_divisor,
    aligned,
    aligned_zeros,
    convert,
    exp,
    fma,
    load,
    max_lanes,
    maximum,
    minimum,
    splat,
    store,
    sum_lanes,
)
from nmtkit.kernels.fused.matrices import Matrix, read, write
from nmtkit.kernels.interface import IGNORED, Floats, Ints

_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


class DropoutMask(NamedTuple):
    """A mask that is never stored: both directions hash it from the seed and the place."""

    rate: float
    seed: int


@inline
def _mask(dropout: DropoutMask, place: int) -> Any:
    """Zero, or the factor that makes up for the zeros, for the features from `place` on."""
    bits = (load(_LANE_NUMBERS, 0) + (place + dropout.seed)) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 15)) * 0x297A2D39
    bits = (bits ^ (bits >> 15)) * 0x2C1B3C6D
    kept = (int(dropout.rate * 2**24) - 1 - (bits >> 8)) >> 31  # The sign bit.
    return convert(kept, np.float32) * (1 / (1 - dropout.rate))


@kernel
def zeros(count: int, width: int) -> Floats:
    return aligned_zeros(count, width)


@kernel
def repeat(bias: Floats, count: int) -> Floats:
    out = aligned(count, len(bias), np.float32)
    for row in range(count):
        for at in range(0, len(bias), LANES):
            store(out, (row, at), load(bias, at))
    return out


@kernel
def copy(x: Matrix, out: Matrix, first: int) -> None:
    """Into the columns of `out` from `first` on."""
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            write(out, (row, first + at), read(x, (row, at)))


@kernel
def copy_and_sum(x: Floats, out: Matrix, column_sums: Floats) -> None:
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            write(out, (row, at), read(x, (row, at)))
            accumulate(column_sums, at, read(x, (row, at)))


@kernel
def add(x: Matrix, total: Floats) -> None:
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            accumulate(total, (row, at), read(x, (row, at)))


@kernel
def add_dropped(x: Floats, dropout: DropoutMask, total: Floats) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        for at in range(0, width, LANES):
            accumulate(total, (row, at), read(x, (row, at)) * _mask(dropout, row * width + at))


@kernel
def embed(table: Floats, ids: Ints, scale: float, dropout: DropoutMask, x: Floats) -> None:
    """`x` comes in holding the positions' sinusoids, or zeros."""
    width = x.shape[1]
    for row, token in enumerate(ids):
        for at in range(0, width, LANES):
            embedded = fma(read(table, (token, at)), scale, read(x, (row, at)))
            write(x, (row, at), embedded * _mask(dropout, row * width + at))


@kernel
def embed_backward(
    d_table: Floats, ids: Ints, scale: float, dropout: DropoutMask, d_x: Floats
) -> None:
    width = d_x.shape[1]
    for row, token in enumerate(ids):
        for at in range(0, width, LANES):
            kept = read(d_x, (row, at)) * _mask(dropout, row * width + at)
            accumulate(d_table, (token, at), kept * scale)


@kernel
def normalize(
    x: Floats, gain: Floats, bias: Floats, epsilon: float, centres: bool, units: Matrix, y: Matrix
) -> Floats:
    """Layer norm if it `centres`, else RMS norm.

    The backward pass needs `units`, and the factors returned, which made them.
    """
    width = x.shape[1]
    factors = np.empty(len(x), np.float32)
    means = np.empty(len(x), np.float32)
    # In a loop of their own, the rows' long chains of dependent operations overlap.
    for row in range(len(x)):
        total = squares = splat(0)
        for at in range(0, width, LANES):
            total += read(x, (row, at))
        means[row] = mean = sum_lanes(total) / np.float32(width) if centres else np.float32(0)
        for at in range(0, width, LANES):
            centred = read(x, (row, at)) - mean
            squares = fma(centred, centred, squares)
        variance = sum_lanes(squares) / np.float32(width)
        factors[row] = np.float32(1) / np.sqrt(variance + np.float32(epsilon))
    for row in range(len(x)):
        for at in range(0, width, LANES):
            unit = (read(x, (row, at)) - means[row]) * factors[row]
            write(units, (row, at), unit)
            write(y, (row, at), fma(unit, read(gain, at), read(bias, at)))
    return factors


@kernel
def normalize_backward(
    d_y: Matrix,
    units: Matrix,
    factors: Floats,
    centres: bool,
    gain: Floats,
    d_gain: Floats,
    d_bias: Floats,
    d_x: Floats,
) -> None:
    width = d_x.shape[1]
    for row in range(len(d_x)):
        total = along = splat(0)
        for at in range(0, width, LANES):
            d_out, unit = read(d_y, (row, at)), read(units, (row, at))
            accumulate(d_gain, at, d_out * unit)
            accumulate(d_bias, at, d_out)
            d_unit = d_out * read(gain, at)
            total, along = total + d_unit, fma(d_unit, unit, along)
        mean = sum_lanes(total) / np.float32(width) if centres else np.float32(0)
        slope = sum_lanes(along) / np.float32(width)
        for at in range(0, width, LANES):
            d_unit = read(d_y, (row, at)) * read(gain, at)
            accumulate(
                d_x, (row, at), (d_unit - fma(read(units, (row, at)), slope, mean)) * factors[row]
            )


@kernel
def activate(y: Matrix, bias: Floats, relu: bool) -> None:
    """Add the bias in place, and apply ReLU if asked."""
    for row in range(len(y)):
        for at in range(0, y.shape[1], LANES):
            biased = read(y, (row, at)) + read(bias, at)
            write(y, (row, at), maximum(splat(0), biased) if relu else biased)


@kernel
def activate_backward(d_y: Matrix, y: Matrix, d_bias: Floats, relu: bool) -> None:
    for row in range(len(y)):
        for at in range(0, y.shape[1], LANES):
            d_biased = read(d_y, (row, at))
            if relu:
                d_biased *= minimum(read(y, (row, at)) * 1e38, 1.0)  # 1 where positive, else 0.
                write(d_y, (row, at), d_biased)
            accumulate(d_bias, at, d_biased)


@inline
def _smooth_unit(x: Any, gelu: bool) -> tuple[Any, Any]:
    """Swish or the tanh form of GELU, and its slope. Both are x times a sigmoid."""
    square, constant = GELU_POLYNOMIAL if gelu else (0.0, 1.0)
    sigmoid = 1.0 / activation_divisor(x, gelu)
    steepness = fma(x * x, 3 * square, constant)
    return x * sigmoid, fma(x * sigmoid * (1.0 - sigmoid), steepness, sigmoid)


@kernel
def activate_smoothly(x: Matrix, gelu: bool, y: Matrix) -> None:
    """If `x` is twice as wide as `y`, its activated first half multiplies the second."""
    width = y.shape[1]
    for row in range(len(y)):
        for at in range(0, width, LANES):
            value, _ = _smooth_unit(read(x, (row, at)), gelu)
            write(y, (row, at), value * read(x, (row, width + at)) if x.shape[1] > width else value)


@kernel
def activate_smoothly_backward(d_y: Matrix, x: Matrix, gelu: bool, d_x: Matrix) -> None:
    width = d_y.shape[1]
    for row in range(len(d_y)):
        for at in range(0, width, LANES):
            value, slope = _smooth_unit(read(x, (row, at)), gelu)
            d_value = read(d_y, (row, at))
            if x.shape[1] > width:
                write(d_x, (row, width + at), d_value * value)
                d_value *= read(x, (row, width + at))
            write(d_x, (row, at), d_value * slope)


@kernel
def add_residual(y: Matrix, bias: Floats, dropout: DropoutMask, stream: Floats) -> None:
    """Add a block's output to the residual stream."""
    width = y.shape[1]
    for row in range(len(y)):
        for at in range(0, width, LANES):
            biased = read(y, (row, at)) + read(bias, at)
            accumulate(stream, (row, at), biased * _mask(dropout, row * width + at))


@kernel
def add_residual_backward(
    d_y: Matrix, d_bias: Floats, dropout: DropoutMask, d_stream: Floats
) -> None:
    width = d_y.shape[1]
    for row in range(len(d_y)):
        for at in range(0, width, LANES):
            kept = read(d_stream, (row, at)) * _mask(dropout, row * width + at)
            write(d_y, (row, at), kept)
            accumulate(d_bias, at, kept)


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
    gap = peak - out[label]
    for at in range(0, size, LANES):
        power = exp(load(out, at) - peak)
        store(out, at, power)
        totals += power
    total = sum_lanes(totals)
    return total, gap + np.log(total)


@kernel
def cross_entropy(logits: Matrix, labels: Ints, smoothing: float, agreement: float) -> float:
    """Replace logits [passes, N, V] by their gradient; return the negative log-likelihood.

    It takes one pass over each row, while that is in the cache. `Objective` defines the loss.
    """
    passes, _, size = logits.shape
    powers = aligned(passes, size + -size % LANES, np.float32)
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
                rest = fma(load(powers, (other, at)), other_share, -smoothing / size / passes)
                write(logits, (this, row, at), fma(load(powers, (this, at)), own_share, rest))
    return loss / passes

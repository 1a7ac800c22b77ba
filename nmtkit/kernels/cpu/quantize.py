"""Rows of floats to int8, each with its own scale, so that no row depends on another.

Activations and weights both pass through a Hadamard rotation first. It leaves their products
unchanged, and spreads an outlier over sixteen features, which wins back what int8 would lose.
What comes from a ReLU is not rotated, so that its zeros stay zeros.
"""

from typing import Any

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.dot import PANEL, WEIGHT_OFFSET
from nmtkit.kernels.cpu.simd import (
    LANES,
    absolute,
    aligned,
    convert,
    fma,
    load,
    max_lanes,
    maximum,
    splat,
    splat_lanes,
    store,
    sum_lanes,
    swap,
)
from nmtkit.kernels.interface import Floats, Ints

TILE = 6  # Rows multiplied at once.
_SIGNS = np.array([[-1 if lane & d else 1 for lane in range(LANES)] for d in (1, 2, 4, 8)], "f4")


@inline
def normalize_row(x: Floats, row: int, norm: Floats, out: Floats, out_row: int) -> None:
    """`norm` has three rows: gain; bias; epsilon and whether to subtract the mean."""
    width = x.shape[1]
    mean = np.float32(0)
    if norm[2, 1]:
        total = splat(0)
        for at in range(0, width, LANES):
            total += load(x, (row, at))
        mean = sum_lanes(total) / np.float32(width)
    squares = splat(0)
    for at in range(0, width, LANES):
        centred = load(x, (row, at)) - mean
        squares = fma(centred, centred, squares)
    scale = np.float32(1) / np.sqrt(sum_lanes(squares) / np.float32(width) + norm[2, 0])
    for at in range(0, width, LANES):
        unit = (load(x, (row, at)) - mean) * scale
        store(out, (out_row, at), fma(unit, load(norm, (0, at)), load(norm, (1, at))))


@kernel
def normalize(x: Floats, norm: Floats) -> Floats:
    out = aligned(x.shape[0], x.shape[1], np.float32)
    for row in range(x.shape[0]):
        normalize_row(x, row, norm, out, row)
    return out


@inline
def _rotate(x: Any) -> Any:
    x = fma(x, load(_SIGNS, (0, 0)), swap(x, 1))
    x = fma(x, load(_SIGNS, (1, 0)), swap(x, 2))
    x = fma(x, load(_SIGNS, (2, 0)), swap(x, 4))
    return fma(x, load(_SIGNS, (3, 0)), swap(x, 8)) * 0.25


@kernel
def quantize(x: Floats, norm: Floats, rotate: bool) -> tuple[Ints, Floats, Ints]:
    """Normalize (unless `norm` is empty), rotate and round.

    Returns the bytes in fours, [N, D / 4], and each row's scale and sum, padded to whole tiles.
    """
    rows, width = x.shape
    padded = (rows + TILE - 1) // TILE * TILE
    fours = aligned(padded, width // 4, np.int32)
    octets = fours.view(np.int8)
    scales, sums = np.zeros(padded, np.float32), np.zeros(padded, np.int32)
    scratch = aligned(1, width, np.float32)
    for row in range(rows):
        if len(norm):
            normalize_row(x, row, norm, scratch, 0)
        peaks = splat(1e-30)
        for at in range(0, width, LANES):
            plain = load(scratch, (0, at)) if len(norm) else load(x, (row, at))
            rotated = _rotate(plain) if rotate else plain
            store(scratch, (0, at), rotated)
            peaks = maximum(peaks, absolute(rotated))
        inverse = np.float32(127) / max_lanes(peaks)
        total = splat_lanes(np.int32(0), LANES)
        for at in range(0, width, LANES):
            rounded = convert(load(scratch, (0, at)) * inverse, np.int32)
            store(octets, (row, at), convert(rounded, np.int8))
            total += rounded
        scales[row], sums[row] = np.float32(1) / inverse, sum_lanes(total)
    return fours, scales, sums


@inline
def _scaled(weight: Floats, first: int, count: int, factors: Floats) -> Floats:
    out = aligned(count, len(factors), np.float32)
    for row in range(count):
        for at in range(0, len(factors), LANES):
            store(out, (row, at), load(weight, (first + row, at)) * load(factors, at))
    return out


@kernel
def pack(weight: Floats, factors: Floats, rotate: bool, panels: Ints, scales: Floats) -> None:
    """Quantize weight * factors into [outputs / PANEL, D / 4, PANEL], the order of reading."""
    no_norm = np.empty((0, 0), np.float32)
    offset = np.uint32(WEIGHT_OFFSET * 0x01010101)
    for first in range(0, len(weight), PANEL):
        panel, count = first // PANEL, min(PANEL, len(weight) - first)
        fours, row_scales, _ = quantize(_scaled(weight, first, count, factors), no_norm, rotate)
        for output in range(count):
            scales[first + output] = row_scales[output]
            for group in range(fours.shape[1]):
                panels[panel, group, output] = fours[output, group] ^ offset

"""Matrix products in int8, with what comes before and after them in the same call."""

from typing import Any

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.dot import PANEL, WEIGHT_OFFSET, dot4
from nmtkit.kernels.cpu.quantize import TILE, quantize
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    convert,
    exp,
    fma,
    load,
    load_lanes,
    maximum,
    prefetch,
    splat_lanes,
    store,
)
from nmtkit.kernels.interface import Floats, Ints

IDENTITY, RELU, SWISH, GELU = range(4)
# Rows taken through a layer together: their bytes stay in the second-level cache.
BLOCK = 40 * TILE


@inline
def write_scaled(
    sums: Any, scale: Any, bias: Any, add: bool, out: Floats, at: tuple[int, int]
) -> None:
    if at[0] < len(out):
        y = fma(convert(sums, np.float32), scale, bias)
        store(out, at, y + load_lanes(out, at, PANEL) if add else y)


@kernel
def multiply(
    inputs: tuple[Ints, Floats, Ints], panels: Ints, affine: Floats, add: bool, out: Floats
) -> None:
    """Write, or `add`, the product to `out`. `affine` is [panels, 2, PANEL]: scales and biases."""
    fours, scales, row_sums = inputs
    groups = fours.shape[1]
    lines = panels.reshape(-1, LANES)
    panel_lines = groups * PANEL // LANES
    for panel in range(len(panels)):
        # The next panel is fetched from memory a line at a time while this one is in use.
        ahead, stop = (panel + 1) * panel_lines, (panel + 2) * panel_lines
        for row in range(0, len(out), TILE):
            s0 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row]), PANEL)
            s1 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + 1]), PANEL)
            s2 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + 2]), PANEL)
            s3 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + 3]), PANEL)
            s4 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + 4]), PANEL)
            s5 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + 5]), PANEL)
            for group in range(groups):
                prefetch(lines, (ahead + group, 0))
                w = load_lanes(panels, (panel, group, 0), PANEL)
                s0 = dot4(s0, w, splat_lanes(fours[np.uint64(row), group], PANEL))
                s1 = dot4(s1, w, splat_lanes(fours[np.uint64(row + 1), group], PANEL))
                s2 = dot4(s2, w, splat_lanes(fours[np.uint64(row + 2), group], PANEL))
                s3 = dot4(s3, w, splat_lanes(fours[np.uint64(row + 3), group], PANEL))
                s4 = dot4(s4, w, splat_lanes(fours[np.uint64(row + 4), group], PANEL))
                s5 = dot4(s5, w, splat_lanes(fours[np.uint64(row + 5), group], PANEL))
            ahead = min(ahead + groups, stop - groups)
            scale = load_lanes(affine, (panel, 0, 0), PANEL)
            bias = load_lanes(affine, (panel, 1, 0), PANEL)
            column = panel * PANEL
            write_scaled(s0, scale * scales[row], bias, add, out, (row, column))
            write_scaled(s1, scale * scales[row + 1], bias, add, out, (row + 1, column))
            write_scaled(s2, scale * scales[row + 2], bias, add, out, (row + 2, column))
            write_scaled(s3, scale * scales[row + 3], bias, add, out, (row + 3, column))
            write_scaled(s4, scale * scales[row + 4], bias, add, out, (row + 4, column))
            write_scaled(s5, scale * scales[row + 5], bias, add, out, (row + 5, column))


@inline
def _activate(x: Any, activation: int) -> Any:
    if activation == RELU:
        return maximum(x, 0.0)
    # GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x**3)).
    logit = x if activation == SWISH else x * fma(x * x, 0.0713548162726, 1.5957691216057)
    return x / (1.0 + exp(0.0 - logit))


@kernel
def project(
    x: Floats, norm: Floats, panels: Ints, affine: Floats, activation: int, gated: bool
) -> Floats:
    outputs = len(panels) * PANEL
    width = outputs // 2 if gated else outputs
    out = aligned(len(x), width, np.float32)
    for first in range(0, len(x), BLOCK):
        block = out[first : first + BLOCK]
        plain = aligned(len(block), outputs, np.float32) if gated else block
        inputs = quantize(x[first : first + BLOCK], norm, np.bool_(True))
        multiply(inputs, panels, affine, np.bool_(False), plain)
        for row in range(len(block) if activation != IDENTITY else 0):
            for at in range(0, width, LANES):
                y = _activate(load(plain, (row, at)), activation)
                store(block, (row, at), y * load(plain, (row, width + at)) if gated else y)
    return out


@kernel
def project_onto(x: Floats, rotate: bool, panels: Ints, affine: Floats, residual: Floats) -> None:
    no_norm = np.empty((0, 0), np.float32)
    for first in range(0, len(x), BLOCK):
        inputs = quantize(x[first : first + BLOCK], no_norm, rotate)
        multiply(inputs, panels, affine, np.bool_(True), residual[first : first + BLOCK])

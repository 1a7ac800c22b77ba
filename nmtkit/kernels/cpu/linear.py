"""Matrix products in int8: the dot product, quantization, and a dense and a sparse product.

Each row has its own scale, so that no row depends on another. Activations and weights both pass
through a Hadamard rotation first. It leaves their products unchanged, and spreads an outlier over
sixteen features, which wins back what int8 would lose. What comes from a ReLU is not rotated, so
that its zeros stay zeros.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from nmtkit.kernels.compiler import cpu_features, inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    absolute,
    activation_divisor,
    aligned,
    by_register,
    call,
    convert,
    fma,
    load,
    load_lanes,
    max_lanes,
    maximum,
    prefetch,
    splat,
    splat_lanes,
    store,
    sum_lanes,
    swap,
    touch,
)
from nmtkit.kernels.interface import Floats, Ints

# Rows taken through a layer together: their bytes stay in the second-level cache.
BLOCK = 240
IDENTITY, RELU, SWISH, GELU = range(4)
_SIGNS = np.array([[-1 if lane & d else 1 for lane in range(LANES)] for d in (1, 2, 4, 8)], "f4")
# The share of inputs in use at which the dense product becomes as quick.
_BREAK_EVEN = 0.15
# From this many rows on, fetching all weights in order beats fetching those needed at random.
_ROWS_TO_STREAM = 12


def _vnni(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return call(builder, name, sums.type, sums, weights, inputs)


def _avx2(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    # pmaddubsw takes one side unsigned and saturates at 16 bits. Moving the weights' signs to
    # the inputs keeps both sides within 127, and so a pair of products within range.
    octets, words = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
    weights, inputs = builder.bitcast(weights, octets), builder.bitcast(inputs, octets)
    sizes = call(builder, "llvm.abs.v32i8", octets, weights, ir.IntType(1)(0))
    signed = call(builder, "llvm.x86.avx2.psign.b", octets, inputs, weights)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", words, sizes, signed)
    fours = call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, words([1] * 16))
    return builder.add(sums, fours)


def _neon(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    octets = ir.VectorType(ir.IntType(8), 16)
    operands = builder.bitcast(weights, octets), builder.bitcast(inputs, octets)
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


# The dot product is all that differs between processors. Every form is exact for bytes within
# ±127, so they all give the same sums.
# Best first: the features needed, the instruction, and the 32-bit lanes that it takes.
_FORMS = [
    ({"avx512vnni", "avx512bw"}, _vnni, 16),
    ({"avxvnni"}, _vnni, 8),
    ({"avx2", "fma", "f16c"}, _avx2, 8),
    ({"dotprod"}, _neon, 4),
]
_features = cpu_features()
_emit, _REGISTER_LANES = next(
    ((emit, lanes) for needed, emit, lanes in _FORMS if needed <= _features), (None, 0)
)

AVAILABLE = _emit is not None
# Rows and outputs computed at once, such that their sums fit in the registers that are left.
TILE = 4 if _emit is _avx2 else 6
PANEL = 4 * LANES if _REGISTER_LANES == 16 else LANES
# VNNI takes one side unsigned, so weights are stored with this added.
WEIGHT_OFFSET = 128 if _emit is _vnni else 0


@intrinsic
def _dot4(_: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    """Add to each lane of `sums` the product of its four bytes of `weights` and of `inputs`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        assert _emit
        return by_register(builder, _emit, _REGISTER_LANES, arguments)

    return sums(sums, weights, inputs), emit


@inline
def _normalize_row(x: Floats, row: int, norm: Floats, out: Floats, out_row: int) -> None:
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
        _normalize_row(x, row, norm, out, row)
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
            _normalize_row(x, row, norm, scratch, 0)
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


@inline
def _write_scaled(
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
            # In a tile of four, these two are never written, and the compiler drops them.
            s4 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + TILE - 2]), PANEL)
            s5 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row + TILE - 1]), PANEL)
            for group in range(groups):
                prefetch(lines, (ahead + group, 0))
                w = load_lanes(panels, (panel, group, 0), PANEL)
                s0 = _dot4(s0, w, splat_lanes(fours[np.uint64(row), group], PANEL))
                s1 = _dot4(s1, w, splat_lanes(fours[np.uint64(row + 1), group], PANEL))
                s2 = _dot4(s2, w, splat_lanes(fours[np.uint64(row + 2), group], PANEL))
                s3 = _dot4(s3, w, splat_lanes(fours[np.uint64(row + 3), group], PANEL))
                s4 = _dot4(s4, w, splat_lanes(fours[np.uint64(row + TILE - 2), group], PANEL))
                s5 = _dot4(s5, w, splat_lanes(fours[np.uint64(row + TILE - 1), group], PANEL))
            ahead = min(ahead + groups, stop - groups)
            scale = load_lanes(affine, (panel, 0, 0), PANEL)
            bias = load_lanes(affine, (panel, 1, 0), PANEL)
            column = panel * PANEL
            _write_scaled(s0, scale * scales[row], bias, add, out, (row, column))
            _write_scaled(s1, scale * scales[row + 1], bias, add, out, (row + 1, column))
            _write_scaled(s2, scale * scales[row + 2], bias, add, out, (row + 2, column))
            _write_scaled(s3, scale * scales[row + 3], bias, add, out, (row + 3, column))
            if TILE == 6:
                _write_scaled(s4, scale * scales[row + 4], bias, add, out, (row + 4, column))
                _write_scaled(s5, scale * scales[row + 5], bias, add, out, (row + 5, column))


@inline
def _activate(x: Any, activation: int) -> Any:
    if activation == RELU:
        return maximum(x, 0.0)
    return x / activation_divisor(x, activation == GELU)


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


def is_sparse(x: Floats) -> bool:
    return np.count_nonzero(x[0]) + np.count_nonzero(x[-1]) < 2 * _BREAK_EVEN * x.shape[1]


@kernel
def arrange_by_input(panels: Ints, by_input: Ints) -> None:
    """Fill [panels / 4, D, PANEL], where a lane's bytes are one input's weights in four panels."""
    for quarter in range(len(by_input)):
        for feature in range(by_input.shape[1]):
            lanes = splat_lanes(np.int32(0), PANEL)
            for byte in range(4):
                fours = load_lanes(panels, (4 * quarter + byte, feature // 4, 0), PANEL)
                lanes += (fours >> 8 * (feature % 4) & 0xFF) << 8 * byte
            store(by_input, (quarter, feature, 0), lanes)


@inline
def _list_nonzero(fours: Ints, rows: int) -> tuple[Ints, Ints]:
    """Each as feature * 256 + value, row after row, and where each row's list ends."""
    listed = np.empty(rows * 4 * fours.shape[1] + 1, np.int32)
    ends, groups = np.empty(rows, np.int32), np.empty(fours.shape[1], np.uint32)
    count = np.uint64(0)
    for row in range(rows):
        # Every entry is written and few are kept, which spares branches that cannot be predicted.
        used = np.uint64(0)
        for group in range(fours.shape[1]):
            groups[used] = group
            used += np.uint64(fours[row, group] != 0)
        for group in groups[:used]:
            for byte in range(4):
                value = fours[row, group] >> 8 * byte & 0xFF
                listed[count] = (4 * group + byte) << 8 | value
                count += np.uint64(value != 0)
        ends[row] = count
    return listed, ends


@kernel
def project_sparse_onto(x: Floats, by_input: Ints, affine: Floats, residual: Floats) -> None:
    """The product that follows a ReLU, over only the inputs that are not zero.

    In T5 one hidden unit in twenty fires. The sums are exactly those of `multiply`, so which of
    the two runs can depend on the batch.
    """
    no_norm = np.empty((0, 0), np.float32)
    for first in range(0, len(x), BLOCK):
        out = residual[first : first + BLOCK]
        fours, scales, row_sums = quantize(x[first : first + BLOCK], no_norm, np.bool_(False))
        listed, ends = _list_nonzero(fours, len(out))
        for quarter in range(len(by_input)):
            for feature in range(by_input.shape[1] if len(out) >= _ROWS_TO_STREAM else 0):
                for line in range(0, PANEL, LANES):
                    touch(by_input, (quarter, feature, line))
            for row in range(len(out)):
                s0 = s1 = s2 = s3 = splat_lanes(np.int32(-WEIGHT_OFFSET * row_sums[row]), PANEL)
                for at in range(np.uint64(ends[row - 1] if row else 0), np.uint64(ends[row])):
                    w = load_lanes(by_input, (quarter, listed[at] >> 8, 0), PANEL)
                    value = splat_lanes(np.int32(listed[at] & 0xFF), PANEL)
                    s0 = _dot4(s0, w, value)
                    s1 = _dot4(s1, w, value << 8)
                    s2 = _dot4(s2, w, value << 16)
                    s3 = _dot4(s3, w, value << 24)
                for panel, sums in enumerate((s0, s1, s2, s3), 4 * quarter):
                    scale = load_lanes(affine, (panel, 0, 0), PANEL) * scales[row]
                    bias = load_lanes(affine, (panel, 1, 0), PANEL)
                    _write_scaled(sums, scale, bias, True, out, (row, panel * PANEL))

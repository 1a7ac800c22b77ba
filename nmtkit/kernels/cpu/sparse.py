"""The product that follows a ReLU, over only the inputs that are not zero.

In T5 one hidden unit in twenty fires. The sums are exactly those of `linear.multiply`, so which
of the two runs can depend on the batch.
"""

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.dot import PANEL, WEIGHT_OFFSET, dot4
from nmtkit.kernels.cpu.linear import BLOCK, write_scaled
from nmtkit.kernels.cpu.quantize import quantize
from nmtkit.kernels.cpu.simd import LANES, load_lanes, splat_lanes, store, touch
from nmtkit.kernels.interface import Floats, Ints

# The share of inputs in use at which the dense product becomes as quick.
_BREAK_EVEN = 0.15
# From this many rows on, fetching all weights in order beats fetching those needed at random.
_ROWS_TO_STREAM = 12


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
def project_onto(x: Floats, by_input: Ints, affine: Floats, residual: Floats) -> None:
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
                    s0 = dot4(s0, w, value)
                    s1 = dot4(s1, w, value << 8)
                    s2 = dot4(s2, w, value << 16)
                    s3 = dot4(s3, w, value << 24)
                for panel, sums in enumerate((s0, s1, s2, s3), 4 * quarter):
                    scale = load_lanes(affine, (panel, 0, 0), PANEL) * scales[row]
                    bias = load_lanes(affine, (panel, 1, 0), PANEL)
                    write_scaled(sums, scale, bias, True, out, (row, panel * PANEL))

"""The recurrent operations for translating on a CPU: int8 products, and float32 between them.

`interface.Recurrence` says what each computes. Training uses the same float32 kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    aligned_zeros,
    exp,
    fma,
    load,
    load_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
)
from nmtkit.kernels.interface import (
    Floats,
    Ints,
    Linear,
    LinearSpec,
    Lookup,
    Memory,
    PositionPredictor,
    Projection,
    StepAttention,
    StepAttentionSpec,
    Weight,
)

NO_VECTOR = np.empty(0, np.float32)  # Stands for a `StepAttentionSpec.vector` of None.
_WIDE = 4 * LANES  # Four registers of sums hide the latency of adding.


@inline
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp(0.0 - maximum(x, -30.0)))  # The floor keeps denormals out.


@inline
def tanh_lanes(x: Any) -> Any:
    return fma(sigmoid(x + x), 2.0, -1.0)


@kernel
def tanh(x: Floats) -> Floats:
    out = aligned(len(x), x.shape[1], np.float32)
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            store(out, (row, at), tanh_lanes(load(x, (row, at))))
    return out


@kernel
def maxout(x: Floats) -> Floats:
    width = x.shape[1] // 2
    out = aligned(len(x), width, np.float32)
    for row in range(len(x)):
        for at in range(0, width, LANES):
            store(out, (row, at), maximum(load(x, (row, at)), load(x, (row, width + at))))
    return out


@kernel
def gru_reset(gates: Floats, previous: Floats) -> Floats:
    out = aligned(len(previous), previous.shape[1], np.float32)
    for row in range(len(out)):
        for at in range(0, out.shape[1], LANES):
            store(out, (row, at), sigmoid(load(gates, (row, at))) * load(previous, (row, at)))
    return out


@kernel
def gru_update(gates: Floats, previous: Floats, candidate: Floats) -> Floats:
    width = previous.shape[1]
    out = aligned(len(previous), width, np.float32)
    for row in range(len(out)):
        for at in range(0, width, LANES):
            z, new = sigmoid(load(gates, (row, width + at))), tanh_lanes(load(candidate, (row, at)))
            store(out, (row, at), fma(z, load(previous, (row, at)) - new, new))
    return out


@inline
def lstm_gates(gates: Floats, row: int, at: int, width: int) -> tuple[Any, Any, Any, Any]:
    i, f = sigmoid(load(gates, (row, at))), sigmoid(load(gates, (row, width + at)))
    g = tanh_lanes(load(gates, (row, 2 * width + at)))
    return i, f, g, sigmoid(load(gates, (row, 3 * width + at)))


@kernel
def lstm_cell(gates: Floats, cell: Floats) -> tuple[Floats, Floats]:
    count, width = cell.shape
    out, next_cell = aligned(count, width, np.float32), aligned(count, width, np.float32)
    for row in range(count):
        for at in range(0, width, LANES):
            i, f, g, o = lstm_gates(gates, row, at, width)
            c = fma(f, load(cell, (row, at)), i * g)
            store(next_cell, (row, at), c)
            store(out, (row, at), o * tanh_lanes(c))
    return out, next_cell


@inline
def dot(left: Floats, right: Floats) -> Any:
    total = load_lanes(left, 0, _WIDE) * load_lanes(right, 0, _WIDE)
    for at in range(_WIDE, len(left), _WIDE):
        total = fma(load_lanes(left, at, _WIDE), load_lanes(right, at, _WIDE), total)
    return sum_lanes(total)


@inline
def add_scaled(total: Floats, x: Floats, factor: Any) -> None:
    for at in range(0, len(x), _WIDE):
        store(total, at, fma(load_lanes(x, at, _WIDE), factor, load_lanes(total, at, _WIDE)))


@inline
def _score(query: Floats, key: Floats, vector: Floats) -> Any:
    if not len(vector):
        return dot(query, key)
    total = splat(0)
    for at in range(0, len(key), LANES):
        total = fma(tanh_lanes(load(query, at) + load(key, at)), load(vector, at), total)
    return sum_lanes(total)


@inline
def window_bounds(centre: float, reach: float, length: int) -> tuple[int, int]:
    """Within the sentence, even if the centre is not a number."""
    first, end = centre - reach, centre + reach + 1
    return int(np.ceil(first)) if first > 0 else 0, int(end) if end < length else length


@kernel
def attend(
    queries: Floats,
    keys: Floats,
    values: Floats,
    vector: Floats,
    lookup: tuple[Ints, Ints, Ints],
    window: tuple[Floats, float, float],
) -> tuple[Floats, Floats]:
    (table, rows, lengths), (centres, reach, precision) = lookup, window
    contexts = aligned_zeros(len(queries), values.shape[1])
    weights = np.zeros((len(queries), lengths.max()), np.float32)
    for row in range(len(queries)):
        entries, own, centre = table[rows[row]], weights[row], centres[row, 0]
        first, end = window_bounds(centre, reach, lengths[row])
        peak, total = np.float32(-np.inf), np.float32(0)
        for place in range(first, end):
            own[place] = _score(queries[row], keys[entries[place]], vector)
            peak = max(peak, own[place])
        for place in range(first, end):
            own[place] = np.exp(max(own[place] - peak, np.float32(-40)))  # No denormals.
            total += own[place]
        for place in range(first, end):
            own[place] /= total
            if precision:
                own[place] *= np.exp((place - centre) ** 2 * (-precision / 2))
            add_scaled(contexts[row], values[entries[place]], own[place])
    return contexts, weights


def position_fractions(x: Floats, vector: Floats) -> Floats:
    """sigmoid(vector · x), [N, 1]. A matrix product's rounding would depend on N."""
    signed: Floats = np.tanh((x * vector).sum(axis=1, keepdims=True) / 2)
    return 0.5 + 0.5 * signed


class Int8Recurrence:
    tanh = staticmethod(tanh)
    maxout = staticmethod(maxout)
    gru_reset = staticmethod(gru_reset)
    gru_update = staticmethod(gru_update)
    lstm_cell = staticmethod(lstm_cell)

    def __init__(self, linear: Callable[[LinearSpec], Linear]) -> None:
        self._linear = linear

    def projection(self, weight: Weight, bias: Weight) -> Projection:
        matrix = weight._replace(values=weight.values.reshape(len(bias.values), -1))
        linear = self._linear(LinearSpec(matrix, bias))
        return lambda *inputs: linear(self.concatenate(inputs, axis=1))

    def position_predictor(self, vector: Weight) -> PositionPredictor:
        return lambda x, lengths: (
            position_fractions(x, vector.values) * lengths[:, None].astype(np.float32)
        )

    def attention(self, spec: StepAttentionSpec) -> StepAttention:
        vector = spec.vector.values if spec.vector else NO_VECTOR

        def attend_to_source(
            queries: Floats, memory: Memory, lookup: Lookup, centres: Floats
        ) -> tuple[Floats, Floats]:
            window = centres, spec.reach, spec.precision
            return attend(queries, *memory, vector, tuple(lookup), window)

        return attend_to_source

    def constant(self, values: Floats) -> Floats:
        return values

    def table(self, entries: int, width: int) -> Floats:
        return np.empty((entries, width), np.float32)

    def put(self, table: Floats, entries: Ints, x: Floats) -> None:
        table[entries] = x

    def take(self, x: Floats, rows: Ints | slice) -> Floats:
        return x[rows] if isinstance(rows, slice) else x.take(rows, axis=0)

    def concatenate(self, parts: Sequence[Floats], axis: int) -> Floats:
        return np.concatenate(parts, axis) if len(parts) > 1 else parts[0]

    def drop(self, x: Floats) -> Floats:
        return x

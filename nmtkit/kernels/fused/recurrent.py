"""The recurrent operations for training on a CPU, each leaving its backward pass on the tape.

The forward kernels are those of translation. A backward kernel takes the same inputs, the gradient
on each result, and a gradient for each input, to which it adds.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nmtkit.kernels.compiler import kernel
from nmtkit.kernels.cpu import recurrent as forward
from nmtkit.kernels.cpu.recurrent import (
    NO_VECTOR,
    add_scaled,
    dot,
    lstm_gates,
    sigmoid,
    tanh_lanes,
    window_bounds,
)
from nmtkit.kernels.cpu.simd import LANES, accumulate, fma, load, maximum, minimum
from nmtkit.kernels.fused import rows
from nmtkit.kernels.fused.matrices import Matrix, RightOperand, multiply
from nmtkit.kernels.fused.tape import Stream, Tape, View
from nmtkit.kernels.interface import (
    Floats,
    Ints,
    Lookup,
    Memory,
    PositionPredictor,
    StepAttention,
    StepAttentionSpec,
    Weight,
)


class FusedRecurrence:
    constant = Stream

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.tanh = self._taped(forward.tanh, _tanh_backward)
        self.maxout = self._taped(forward.maxout, _maxout_backward)
        self.gru_reset = self._taped(forward.gru_reset, _gru_reset_backward)
        self.gru_update = self._taped(forward.gru_update, _gru_update_backward)

    def _taped(
        self, function: Callable[..., Floats], backward: Callable[..., None]
    ) -> Callable[..., Stream]:
        def apply(*inputs: Stream) -> Stream:
            values = [x.values for x in inputs]
            y = Stream(function(*values))
            self.tape.record(lambda: backward(*values, y.gradient, *[x.gradient for x in inputs]))
            return y

        return apply

    def lstm_cell(self, gates: Stream, cell: Stream) -> tuple[Stream, Stream]:
        out, next_cell = map(Stream, forward.lstm_cell(gates.values, cell.values))

        def backward() -> None:
            gradients = out.gradient, next_cell.gradient, gates.gradient, cell.gradient
            _lstm_cell_backward(gates.values, cell.values, *gradients)

        self.tape.record(backward)
        return out, next_cell

    def projection(self, weight: Weight, bias: Weight) -> "FusedProjection":
        return FusedProjection(self.tape, weight, bias)

    def position_predictor(self, vector: Weight) -> PositionPredictor:
        direction = self.tape.parameter(vector)

        def predict(x: Stream, lengths: Ints) -> Stream:
            fraction = forward.position_fractions(x.values, direction.master)
            centres = Stream(fraction * lengths[:, None].astype(np.float32))

            def backward() -> None:
                d_logits = centres.gradient * centres.values * (1 - fraction)
                direction.gradient[:] += (d_logits * x.values).sum(axis=0)
                x.gradient[:] += d_logits * direction.master

            self.tape.record(backward)
            return centres

        return predict

    def attention(self, spec: StepAttentionSpec) -> StepAttention:
        vector, _, d_vector = self.tape.parameter(spec.vector) if spec.vector else [NO_VECTOR] * 3

        def attend(
            queries: Stream, memory: Memory, lookup: Lookup, centres: Stream
        ) -> tuple[Stream, Floats]:
            (keys, values), window = memory, (centres.values, spec.reach, spec.precision)
            operands = queries.values, keys.values, values.values, vector, tuple(lookup), window
            mixed, weights = forward.attend(*operands)
            contexts = Stream(mixed)

            def backward() -> None:
                gradients = queries.gradient, keys.gradient, values.gradient, d_vector
                _attend_backward(
                    *operands, weights, contexts.gradient, (*gradients, centres.gradient)
                )

            self.tape.record(backward)
            return contexts, weights

        return attend

    def take(self, x: Stream, rows: Ints | slice) -> Stream | View:
        if isinstance(rows, slice):
            return View(x, rows)
        y = Stream(x.values.take(rows, axis=0))

        def backward() -> None:
            x.gradient[rows] += y.gradient

        self.tape.record(backward)
        return y

    def concatenate(self, parts: Sequence[Stream], axis: int) -> Stream:
        if len(parts) == 1:
            return parts[0]
        y = Stream(np.concatenate([part.values for part in parts], axis))

        def backward() -> None:
            ends = np.cumsum([part.values.shape[axis] for part in parts[:-1]])
            for part, gradient in zip(parts, np.split(y.gradient, ends, axis), strict=True):
                part.gradient[:] += gradient

        self.tape.record(backward)
        return y

    def drop(self, x: Stream) -> Stream:
        dropout = self.tape.dropout()
        if not dropout.rate:
            return x
        y = Stream(np.zeros_like(x.values))
        rows.add_dropped(x.values, dropout, y.values)
        self.tape.record(lambda: rows.add_dropped(y.gradient, dropout, x.gradient))
        return y


class FusedProjection:
    """Called at every step. The weight's gradient is one product over all of them, at the end."""

    def __init__(self, tape: Tape, weight: Weight, bias: Weight) -> None:
        self.tape, self.bias = tape, tape.parameter(bias)
        _, self.weight, self.d_weight = (
            array.reshape(len(bias.values), -1) for array in tape.parameter(weight)
        )
        self._pass = -1

    def _begin(self) -> None:
        self._pass = self.tape.passes_begun
        self._forward = RightOperand(self.weight, transposed=True)
        self._backward: RightOperand | None = None  # Validation never needs it.
        self._inputs: list[Matrix] = []
        self._d_outputs: list[Matrix] = []
        self.tape.record(self._finish)

    def __call__(self, *inputs: Stream) -> Stream:
        if self._pass != self.tape.passes_begun:
            self._begin()
        count, starts = len(inputs[0].values), [0]
        x = np.empty((count, self.weight.shape[1]), self.weight.dtype)
        for part in inputs:
            rows.copy(part.values, x, starts[-1])
            starts.append(starts[-1] + part.values.shape[1])
        y = Stream(rows.repeat(self.bias.master, count))
        self._forward.add_product(x, 0, y.values)

        def backward() -> None:
            right = self._backward = self._backward or RightOperand(self.weight, transposed=False)
            d_y = np.empty(y.values.shape, x.dtype)
            rows.copy_and_sum(y.gradient, d_y, self.bias.gradient)
            for part, start in zip(inputs, starts, strict=False):
                right.add_product(d_y, start, part.gradient)
            self._inputs.append(x)
            self._d_outputs.append(d_y)

        self.tape.record(backward)
        return y

    def _finish(self) -> None:
        inputs, d_outputs = np.concatenate(self._inputs), np.concatenate(self._d_outputs)
        rows.add(multiply(d_outputs.T, inputs), self.d_weight)
        self._inputs, self._d_outputs = [], []


@kernel
def _tanh_backward(x: Floats, d_out: Floats, d_x: Floats) -> None:
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            y = tanh_lanes(load(x, (row, at)))
            accumulate(d_x, (row, at), load(d_out, (row, at)) * (1.0 - y * y))


@kernel
def _maxout_backward(x: Floats, d_out: Floats, d_x: Floats) -> None:
    width = x.shape[1] // 2
    for row in range(len(x)):
        for at in range(0, width, LANES):
            lead = load(x, (row, at)) - load(x, (row, width + at))
            first_won = minimum(maximum(lead, 0.0) * 1e38, 1.0)
            accumulate(d_x, (row, at), load(d_out, (row, at)) * first_won)
            accumulate(d_x, (row, width + at), load(d_out, (row, at)) * (1.0 - first_won))


@kernel
def _gru_reset_backward(
    gates: Floats, previous: Floats, d_out: Floats, d_gates: Floats, d_previous: Floats
) -> None:
    for row in range(len(d_out)):
        for at in range(0, d_out.shape[1], LANES):
            r = sigmoid(load(gates, (row, at)))
            passed = load(d_out, (row, at)) * r
            accumulate(d_previous, (row, at), passed)
            accumulate(d_gates, (row, at), passed * load(previous, (row, at)) * (1.0 - r))


@kernel
def _gru_update_backward(
    gates: Floats,
    previous: Floats,
    candidate: Floats,
    d_out: Floats,
    d_gates: Floats,
    d_previous: Floats,
    d_candidate: Floats,
) -> None:
    width = previous.shape[1]
    for row in range(len(d_out)):
        for at in range(0, width, LANES):
            z, new = sigmoid(load(gates, (row, width + at))), tanh_lanes(load(candidate, (row, at)))
            d_new = load(d_out, (row, at)) * (1.0 - z)
            accumulate(d_previous, (row, at), load(d_out, (row, at)) * z)
            accumulate(d_candidate, (row, at), d_new * (1.0 - new * new))
            accumulate(d_gates, (row, width + at), d_new * z * (load(previous, (row, at)) - new))


@kernel
def _lstm_cell_backward(
    gates: Floats, cell: Floats, d_out: Floats, d_next_cell: Floats, d_gates: Floats, d_cell: Floats
) -> None:
    width = cell.shape[1]
    for row in range(len(d_out)):
        for at in range(0, width, LANES):
            i, f, g, o = lstm_gates(gates, row, at, width)
            old, d_tanh = load(cell, (row, at)), load(d_out, (row, at)) * o
            tanh_c = tanh_lanes(fma(f, old, i * g))
            d_c = load(d_next_cell, (row, at)) + d_tanh * (1.0 - tanh_c * tanh_c)
            d_g, d_old = d_c * i, d_c * f
            accumulate(d_cell, (row, at), d_old)
            accumulate(d_gates, (row, at), d_g * g * (1.0 - i))
            accumulate(d_gates, (row, width + at), d_old * old * (1.0 - f))
            accumulate(d_gates, (row, 2 * width + at), d_g * (1.0 - g * g))
            accumulate(d_gates, (row, 3 * width + at), d_tanh * tanh_c * (1.0 - o))


@kernel
def _attend_backward(
    queries: Floats,
    keys: Floats,
    values: Floats,
    vector: Floats,
    lookup: tuple[Ints, Ints, Ints],
    window: tuple[Floats, float, float],
    weights: Floats,
    d_contexts: Floats,
    gradients: tuple[Floats, Floats, Floats, Floats, Floats],
) -> None:
    (table, rows, lengths), (centres, reach, precision) = lookup, window
    d_queries, d_keys, d_values, d_vector, d_centres = gradients
    d_logs = np.empty(weights.shape[1], np.float32)  # On the logarithms of the weights.
    for row in range(len(queries)):
        entries, centre = table[rows[row]], centres[row, 0]
        first, end = window_bounds(centre, reach, lengths[row])
        total = np.float32(0)
        for place in range(first, end):
            d_logs[place] = weights[row, place] * dot(d_contexts[row], values[entries[place]])
            add_scaled(d_values[entries[place]], d_contexts[row], weights[row, place])
            total += d_logs[place]
        for place in range(first, end):
            entry, share = entries[place], weights[row, place]
            if precision:
                d_centres[row, 0] += d_logs[place] * (place - centre) * precision
                share *= np.float32(np.exp((place - centre) ** 2 * (precision / 2)))
            d_score = d_logs[place] - share * total
            if not len(vector):
                add_scaled(d_queries[row], keys[entry], d_score)
                add_scaled(d_keys[entry], queries[row], d_score)
            for at in range(0, len(vector), LANES):
                hidden = tanh_lanes(load(queries, (row, at)) + load(keys, (entry, at)))
                d_sum = load(vector, at) * d_score * (1.0 - hidden * hidden)
                accumulate(d_vector, at, hidden * d_score)
                accumulate(d_queries, (row, at), d_sum)
                accumulate(d_keys, (entry, at), d_sum)

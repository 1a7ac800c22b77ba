"""Attention within packed sentences, forward and backward, one sentence and head at a time.

Scores are held as [keys, queries]. With a query in each lane, softmax runs down the columns and
never has to reduce across a vector. The backward pass works the weights out again.
"""

from typing import NamedTuple

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    accumulate,
    aligned_zeros,
    exp,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
    unzip,
)
from nmtkit.kernels.fused.matrices import Matrix, read, write
from nmtkit.kernels.fused.rows import copy
from nmtkit.kernels.interface import Floats, Ints

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class AttentionLayout(NamedTuple):
    query_offsets: Ints
    key_offsets: Ints
    heads: int
    scale: float
    causal: bool
    # [heads, any]: what is added to a score, by its query's place less its key's, counted from the
    # middle of a row. It has no columns if nothing is added.
    biases: Floats


@inline
def _scratch(rows: int, columns: int) -> Floats:
    """Zeros in rows of whole vectors, starting on a cache line."""
    return aligned_zeros(rows, columns + -columns % LANES)


@inline
def _transpose(x: Matrix, out: Floats) -> None:
    """A square at a time: each round trades one bit of the row for one bit of the lane."""
    for first in range(0, len(x), LANES):
        for at in range(0, x.shape[1], LANES):
            for row in range(LANES):
                store(out, (at + row, first), read(x, (min(first + row, len(x) - 1), at)))
            for distance in (1, 2, 4, 8):
                for pair in range(LANES // 2):
                    row = at + pair + (pair & -distance)
                    upper, lower = (row, first), (row + distance, first)
                    even, odd = unzip(load(out, upper), load(out, lower))
                    store(out, upper, even)
                    store(out, lower, odd)


@inline
def _product(left: Floats, right: Matrix, out: Matrix) -> None:
    """out = left @ right, four rows at a time. Columns are rounded up to whole vectors."""
    last = len(left) - 1
    for row0 in range(0, len(left), 4):
        row1, row2, row3 = min(row0 + 1, last), min(row0 + 2, last), min(row0 + 3, last)
        for at in range(0, right.shape[1], LANES):
            sum0 = sum1 = sum2 = sum3 = splat(0)
            for inner in range(left.shape[1]):
                vector = read(right, (inner, at))
                sum0 = fma(vector, left[np.uintp(row0), np.uintp(inner)], sum0)
                sum1 = fma(vector, left[np.uintp(row1), np.uintp(inner)], sum1)
                sum2 = fma(vector, left[np.uintp(row2), np.uintp(inner)], sum2)
                sum3 = fma(vector, left[np.uintp(row3), np.uintp(inner)], sum3)
            write(out, (row0, at), sum0)
            write(out, (row1, at), sum1)
            write(out, (row2, at), sum2)
            write(out, (row3, at), sum3)


@inline
def _softmax(scores: Floats, scale: float, causal: bool, biases: Floats) -> None:
    for at in range(0, scores.shape[1], LANES):
        peak, total = splat(-np.inf), splat(0)
        for key in range(len(scores)):
            score = load(scores, (key, at)) * scale
            if len(biases):
                score += load(biases, len(biases) // 2 + at - key)
            if causal:
                score += minimum(load(_LANE_NUMBERS, 0) + (at - key), 0.0) * 1e30
            store(scores, (key, at), score)
            peak = maximum(peak, score)
        for key in range(len(scores)):
            weight = exp(load(scores, (key, at)) - peak)
            store(scores, (key, at), weight)
            total += weight
        share = 1.0 / total
        for key in range(len(scores)):
            store(scores, (key, at), load(scores, (key, at)) * share)


@inline
def _softmax_backward(weights: Floats, gradient: Floats, scale: float, d_biases: Floats) -> None:
    """Turn the gradient on the weights into that on the unscaled scores."""
    for at in range(0, weights.shape[1], LANES):
        mean = splat(0)
        is_query = maximum(minimum((weights.shape[1] - at) - load(_LANE_NUMBERS, 0), 1.0), 0.0)
        for key in range(len(weights)):
            mean = fma(load(weights, (key, at)), load(gradient, (key, at)), mean)
        for key in range(len(weights)):
            d_score = (load(gradient, (key, at)) - mean) * load(weights, (key, at))
            store(gradient, (key, at), d_score * scale)
            if len(d_biases):
                accumulate(d_biases, len(d_biases) // 2 + at - key, d_score * is_query)


@kernel
def attend(queries: Matrix, keys_values: Matrix, layout: AttentionLayout, contexts: Matrix) -> None:
    query_offsets, key_offsets, heads, scale, causal, biases = layout
    width = queries.shape[1]
    most_queries, most_keys = np.diff(query_offsets).max(), np.diff(key_offsets).max()
    columns, keys = _scratch(width, most_queries), _scratch(most_keys, width)
    scores = _scratch(most_keys, most_queries)
    for sentence in range(len(query_offsets) - 1):
        q_rows = slice(query_offsets[sentence], query_offsets[sentence + 1])
        k_rows = slice(key_offsets[sentence], key_offsets[sentence + 1])
        query_count, key_count = q_rows.stop - q_rows.start, k_rows.stop - k_rows.start
        _transpose(queries[q_rows], columns)
        copy(keys_values[k_rows, :width], keys, 0)
        weights = scores[:key_count, :query_count]
        for number, start in enumerate(range(0, width, width // heads)):
            head = slice(start, start + width // heads)
            values = slice(width + head.start, width + head.stop)
            _product(keys[:key_count, head], columns[head, :query_count], weights)
            _softmax(weights, scale, causal, biases[number])
            _product(weights.T, keys_values[k_rows, values], contexts[q_rows, head])


@kernel
def attend_backward(
    queries: Matrix,
    keys_values: Matrix,
    layout: AttentionLayout,
    d_contexts: Matrix,
    d_queries: Matrix,
    d_keys_values: Matrix,
    d_biases: Floats,
) -> None:
    query_offsets, key_offsets, heads, scale, causal, biases = layout
    width = queries.shape[1]
    most_queries, most_keys = np.diff(query_offsets).max(), np.diff(key_offsets).max()
    columns, d_columns = _scratch(width, most_queries), _scratch(width, most_queries)
    scores, d_scores = _scratch(most_keys, most_queries), _scratch(most_keys, most_queries)
    memory = _scratch(most_keys, 2 * width)
    for sentence in range(len(query_offsets) - 1):
        q_rows = slice(query_offsets[sentence], query_offsets[sentence + 1])
        k_rows = slice(key_offsets[sentence], key_offsets[sentence + 1])
        query_count, key_count = q_rows.stop - q_rows.start, k_rows.stop - k_rows.start
        _transpose(queries[q_rows], columns)
        _transpose(d_contexts[q_rows], d_columns)
        copy(keys_values[k_rows], memory, 0)
        weights, gradient = scores[:key_count, :query_count], d_scores[:key_count, :query_count]
        for number, start in enumerate(range(0, width, width // heads)):
            head = slice(start, start + width // heads)
            values = slice(width + head.start, width + head.stop)
            _product(memory[:key_count, head], columns[head, :query_count], weights)
            _softmax(weights, scale, causal, biases[number])
            _product(weights, d_contexts[q_rows, head], d_keys_values[k_rows, values])
            _product(memory[:key_count, values], d_columns[head, :query_count], gradient)
            _softmax_backward(weights, gradient, scale, d_biases[number])
            _product(gradient, queries[q_rows, head], d_keys_values[k_rows, head])
            _product(gradient.T, memory[:key_count, head], d_queries[q_rows, head])

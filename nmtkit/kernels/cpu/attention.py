"""Attention over keys and values kept in float16, one query at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.cpu.simd import (
    LANES,
    aligned,
    aligned_zeros,
    exp,
    fma,
    from_half,
    load,
    max_lanes,
    maximum,
    minimum,
    splat,
    store,
    sum_lanes,
    to_half,
    touch,
    unzip,
)
from nmtkit.kernels.interface import Floats, Ints

Halves = NDArray[np.uint16]

_LARGEST_HALF = float(np.finfo(np.float16).max)
# A window onto this lets the scores of real keys through and sinks the rest.
_CEILING = np.repeat(np.array([np.inf, -np.inf], np.float32), LANES)


@kernel
def store_halves(cache: Halves, entries: Ints, keys_values: Floats) -> None:
    for row, entry in enumerate(entries):
        for at in range(0, cache.shape[1], LANES):
            finite = minimum(maximum(load(keys_values, (row, at)), -_LARGEST_HALF), _LARGEST_HALF)
            store(cache, (entry, at), to_half(finite))


@inline
def _fetch(cache: Halves, entries: Ints, previous: Ints) -> None:
    """Memory is twice as quick when read in order, so do that for what the last query lacked."""
    for key, entry in enumerate(entries):
        if key >= len(previous) or entry != previous[key]:
            for at in range(0, cache.shape[1], 2 * LANES):
                touch(cache, (entry, at))


@inline
def _multiply_keys(query: Floats, cache: Halves, entries: Ints, scores: Floats) -> None:
    """Leave four partial sums for each head and key in `scores`."""
    width, last = len(query), len(entries) - 1
    head_width = width // len(scores)
    for key in range(0, len(entries), 4):
        e0, e1 = entries[key], entries[min(key + 1, last)]
        e2, e3 = entries[min(key + 2, last)], entries[min(key + 3, last)]
        for head in range(len(scores)):
            s0 = s1 = s2 = s3 = splat(0)
            for at in range(head * head_width, (head + 1) * head_width, LANES):
                q = load(query, at)
                s0 = fma(from_half(load(cache, (e0, at))), q, s0)
                s1 = fma(from_half(load(cache, (e1, at))), q, s1)
                s2 = fma(from_half(load(cache, (e2, at))), q, s2)
                s3 = fma(from_half(load(cache, (e3, at))), q, s3)
            store(scores, (head, 4 * key), _add_fours(s0, s1, s2, s3))


@inline
def _add_fours(first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Sums of four adjacent lanes: those of `first`, then those of `second`, and so on."""
    return _add_pairs(_add_pairs(first, second), _add_pairs(third, fourth))


@inline
def _add_pairs(first: Any, second: Any) -> Any:
    even, odd = unzip(first, second)
    return even + odd


@inline
def _softmax(scores: Floats, count: int, position: int, scale: float, bias: Floats) -> None:
    """Turn the partial sums of `count` keys into their weights, in place."""
    reach = bias.shape[1] // 2
    for head in range(len(scores)):
        peaks = splat(-np.inf)
        for key in range(0, count, LANES):
            products = _add_fours(
                load(scores, (head, 4 * key)),
                load(scores, (head, 4 * key + LANES)),
                load(scores, (head, 4 * key + 2 * LANES)),
                load(scores, (head, 4 * key + 3 * LANES)),
            )
            distance = min(max(key - position, -reach), reach - LANES)
            biased = fma(products, scale, load(bias, (head, reach + distance)))
            biased = minimum(biased, load(_CEILING, max(LANES + key - count, 0)))
            store(scores, (head, key), biased)
            peaks = maximum(peaks, biased)
        peak, total = max_lanes(peaks), splat(0)
        for key in range(0, count, LANES):
            # The floor keeps weights clear of denormal numbers, which are slow.
            weight = exp(maximum(load(scores, (head, key)) - peak, -40.0))
            store(scores, (head, key), weight)
            total += weight
        inverse = np.float32(1) / sum_lanes(total)
        for key in range(0, count, LANES):
            store(scores, (head, key), load(scores, (head, key)) * inverse)


@inline
def _mix_values(weights: Floats, cache: Halves, entries: Ints, out: Floats) -> None:
    width = len(out)
    head_width = np.uint32(width // len(weights))
    for at in range(0, width, 4 * LANES):
        h0, h1 = np.uint32(at) // head_width, np.uint32(at + LANES) // head_width
        h2, h3 = np.uint32(at + 2 * LANES) // head_width, np.uint32(at + 3 * LANES) // head_width
        c0 = c1 = c2 = c3 = splat(0)
        for key in range(len(entries)):
            entry, value = entries[key], width + at
            c0 = fma(from_half(load(cache, (entry, value))), weights[h0, key], c0)
            c1 = fma(from_half(load(cache, (entry, value + LANES))), weights[h1, key], c1)
            c2 = fma(from_half(load(cache, (entry, value + 2 * LANES))), weights[h2, key], c2)
            c3 = fma(from_half(load(cache, (entry, value + 3 * LANES))), weights[h3, key], c3)
        store(out, at, c0)
        store(out, at + LANES, c1)
        store(out, at + 2 * LANES, c2)
        store(out, at + 3 * LANES, c3)


@kernel
def attend(
    queries: Floats,
    cache: Halves,
    table: Ints,
    starts: Ints,
    counts: Ints,
    positions: Ints,
    scale: float,
    bias: Floats,
) -> Floats:
    """Query n, at positions[n], attends to the entries table[starts[n]:][:counts[n]].

    `bias` is [heads, distances], centred on distance zero and flat for a vector at each end.
    """
    out = aligned(len(queries), queries.shape[1], np.float32)
    scores = aligned_zeros(len(bias), 4 * LANES * (counts.max() // LANES + 1))
    previous = table[:0]
    for row in range(len(queries)):
        entries = table[starts[row] : starts[row] + counts[row]]
        _fetch(cache, entries, previous)
        previous = entries
        _multiply_keys(queries[row], cache, entries, scores)
        _softmax(scores, counts[row], positions[row], scale, bias)
        _mix_values(scores, cache, entries, out[row])
    return out

"""The kernel interface in int8 on numpy arrays. It needs no torch, and so starts quickly."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nmtkit.kernels.cpu import attention, linear, vocabulary
from nmtkit.kernels.cpu.attention import Halves
from nmtkit.kernels.cpu.linear import PANEL
from nmtkit.kernels.cpu.simd import LANES
from nmtkit.kernels.interface import (
    FEATURE_STEP,
    AttentionSpec,
    Choices,
    EmbeddingSpec,
    Features,
    Floats,
    Ints,
    LinearSpec,
    Lookup,
    NormSpec,
    Recurrence,
)

_ACTIVATIONS = {
    None: linear.IDENTITY,
    "relu": linear.RELU,
    "swish": linear.SWISH,
    "gelu": linear.GELU,
    "exact-gelu": linear.GELU,  # They differ by far less than a step of int8.
}


def _aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line. numpy asks for huge pages, which take memory only once touched."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _norm_table(spec: NormSpec | None) -> Floats:
    if spec is None:
        return np.empty((0, 0), np.float32)
    table = _aligned_zeros((3, len(spec.gain.values)), np.float32)
    table[0] = spec.gain.values
    table[1] = spec.bias.values if spec.bias else 0
    table[2, :2] = spec.epsilon, spec.bias is not None
    return table


def _balance(spec: LinearSpec) -> Floats:
    """Factors to move from each input feature to its weights, so both round equally well.

    A few of T5's final gains are fifty times the rest, and would leave those only a few levels.
    """
    weight, norm = spec.weight.values, spec.norm or spec.after_norm
    if norm is None:
        return np.ones(weight.shape[1], np.float32)
    inputs = np.hypot(norm.gain.values, norm.bias.values if norm.bias else 0)
    weights = np.sqrt(np.square(weight[:: len(weight) // 256 + 1]).mean(axis=0))
    return np.sqrt((inputs + 1e-6) / (weights + 1e-6))


class PackedMatrix(NamedTuple):
    """All that is worked out from a layer's float matrix."""

    factors: Floats
    panels: Ints
    affine: Floats  # Each panel's scales and biases.
    by_input: Ints  # The panels again, for the sparse product. Empty if that cannot be used.


def pack_matrix(spec: LinearSpec, multiple: int) -> PackedMatrix:
    """The outputs are padded to a `multiple`."""
    factors, (outputs, inputs) = _balance(spec), spec.weight.values.shape
    padded = math.ceil(outputs / multiple) * multiple
    panels = _aligned_zeros((padded // PANEL, inputs // 4, PANEL), np.int32)
    scales, biases = np.zeros(padded, np.float32), np.full(padded, -np.inf, np.float32)
    linear.pack(spec.weight.values, factors, not spec.after_relu, panels, scales)
    biases[:outputs] = spec.bias.values if spec.bias else 0
    affine = _aligned_zeros((len(panels), 2, PANEL), np.float32)
    affine[:, 0], affine[:, 1] = scales.reshape(-1, PANEL) * spec.scale, biases.reshape(-1, PANEL)
    quarters = len(panels) // 4 if spec.after_relu and len(panels) % 4 == 0 else 0
    by_input = _aligned_zeros((quarters, inputs, PANEL), np.int32)
    if quarters:
        linear.arrange_by_input(panels, by_input)
    return PackedMatrix(factors, panels, affine, by_input)


class Int8Embedding:
    def __init__(self, spec: EmbeddingSpec) -> None:
        self.table, self.scale, self.sinusoids = spec.table.values, spec.scale, spec.sinusoids

    def __call__(self, ids: Ints, positions: Ints) -> Floats:
        x = self.table[ids]
        x *= self.scale
        if self.sinusoids is not None:
            x += self.sinusoids[positions]
        return x


class Int8Norm:
    def __init__(self, spec: NormSpec) -> None:
        self.table = _norm_table(spec)

    def __call__(self, x: Floats) -> Floats:
        return linear.normalize(x, self.table)


class Int8Linear:
    def __init__(self, spec: LinearSpec, matrix: PackedMatrix) -> None:
        self.norm, self.rotate = _norm_table(spec.norm), not spec.after_relu
        if spec.norm:
            self.norm[:2] /= matrix.factors
        self.operands, self.by_input = (matrix.panels, matrix.affine), matrix.by_input
        self.activation, self.gated = _ACTIVATIONS[spec.activation], spec.gated

    def __call__(self, x: Floats, residual: Floats | None = None) -> Floats:
        if residual is None:
            return linear.project(x, self.norm, *self.operands, self.activation, self.gated)
        if len(self.by_input) and linear.is_sparse(x):
            linear.project_sparse_onto(x, self.by_input, self.operands[1], residual)
        else:
            linear.project_onto(x, self.rotate, *self.operands, residual)
        return residual


class Int8Head:
    def __init__(self, spec: LinearSpec, matrix: PackedMatrix) -> None:
        self.size = len(spec.weight.values)
        self.factors, self.operands = matrix.factors, (matrix.panels, matrix.affine)

    def log_probs(self, states: Floats) -> Floats:
        logits = linear.project(
            states / self.factors, _norm_table(None), *self.operands, linear.IDENTITY, False
        )
        logits = logits[:, : self.size]
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits

    def top_k(self, states: Floats, k: int, choices: Choices) -> tuple[Floats, Ints]:
        return vocabulary.top_k(states / self.factors, *self.operands, k, choices)


class Int8Attention:
    def __init__(self, spec: AttentionSpec) -> None:
        self.causal, self.scale = spec.causal, spec.scale
        if spec.relative:
            by_distance = spec.relative.table.values[np.pad(spec.relative.buckets, LANES, "edge")]
            self.bias = np.ascontiguousarray(by_distance.T)
        else:
            self.bias = np.zeros((spec.heads, 2 * LANES), np.float32)

    def __call__(
        self, queries: Floats, keys_values: Floats, query_offsets: Ints, key_offsets: Ints
    ) -> Floats:
        entries = np.arange(len(keys_values), dtype=np.int32)
        cache = np.empty(keys_values.shape, np.uint16)
        attention.store_halves(cache, entries, keys_values)
        lengths = np.diff(query_offsets)
        positions = np.arange(len(queries), dtype=np.int32) - query_offsets[:-1].repeat(lengths)
        counts = positions + 1 if self.causal else np.diff(key_offsets).repeat(lengths)
        starts = key_offsets[:-1].repeat(lengths)
        return attention.attend(
            queries, cache, entries, starts, counts, positions, self.scale, self.bias
        )

    def cached(self, queries: Floats, cache: Halves, lookup: Lookup) -> Floats:
        table, rows, lengths = lookup
        starts = rows * table.shape[1]
        return attention.attend(
            queries, cache, table.ravel(), starts, lengths, lengths - 1, self.scale, self.bias
        )


class Int8Kernels:
    embedding = Int8Embedding
    norm = Int8Norm
    attention = Int8Attention

    def __init__(self, pack: Callable[[LinearSpec, int], PackedMatrix] = pack_matrix) -> None:
        self._pack = pack

    def linear(self, spec: LinearSpec) -> Int8Linear:
        return Int8Linear(spec, self._pack(spec, PANEL))

    def head(self, spec: LinearSpec) -> Int8Head:
        return Int8Head(spec, self._pack(spec, vocabulary.SPAN))

    def recurrence(self) -> Recurrence:
        from nmtkit.kernels.cpu.recurrent import Int8Recurrence  # Late, for a quicker start.

        return Int8Recurrence(self.linear)

    def features(self, rows: Features) -> Floats:
        return rows * np.float32(FEATURE_STEP)

    def split(self, x: Floats, width: int) -> tuple[Floats, Floats]:
        return x[:, :width], x[:, width:]

    def numpy(self, x: Floats) -> Floats:
        return x

    def cache(self, entries: int, width: int) -> Halves:
        return _aligned_zeros((entries, width), np.uint16)

    def store(self, cache: Halves, entries: Ints, keys_values: Floats) -> None:
        attention.store_halves(cache, entries, keys_values)

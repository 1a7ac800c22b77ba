"""Every operation in plain, differentiable torch, for any device and float type."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from nmtkit.kernels.cuda import upload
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
    Memory,
    NormSpec,
    PositionPredictor,
    Projection,
    Recurrence,
    StepAttention,
    StepAttentionSpec,
    Weight,
)

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "swish": functional.silu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "exact-gelu": functional.gelu,
}
# Not cuDNN's, which torch prefers on new GPUs: it builds a plan for each shape, and few recur.
_GPU_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TorchKernels:
    """Holds the model's `parameters` by name, in `dtype`; the residual stream stays float32."""

    def __init__(
        self, device: str | torch.device = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self.device = torch.empty(0, device=device).device  # Plain cuda varies between threads.
        self.dtype = dtype
        self.parameters: dict[str, Tensor] = {}
        self.dropout = 0.0  # Of embeddings, and of what a block adds to the residual.

    def parameter(self, weight: Weight) -> Tensor:
        if weight.name not in self.parameters:
            values = torch.tensor(weight.values, device=self.device, dtype=self.dtype)
            self.parameters[weight.name] = values
        return self.parameters[weight.name]

    def tensor(self, array: np.ndarray | Tensor) -> Tensor:
        return array if isinstance(array, Tensor) else upload(array, self.device)

    def drop(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = self._dropped(x) if self.dropout else x
        return x if residual is None else residual + x

    def _dropped(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.dropout)

    def embedding(self, spec: EmbeddingSpec) -> "TorchEmbedding":
        return TorchEmbedding(self, spec)

    def norm(self, spec: NormSpec) -> "TorchNorm":
        return TorchNorm(self, spec)

    def linear(self, spec: LinearSpec) -> "TorchLinear":
        return TorchLinear(self, spec)

    def attention(self, spec: AttentionSpec) -> "TorchAttention":
        return TorchAttention(self, spec)

    def head(self, spec: LinearSpec) -> "TorchHead":
        return TorchHead(self, spec)

    def recurrence(self) -> Recurrence:
        return TorchRecurrence(self)

    def features(self, rows: Features) -> Tensor:
        return self.tensor(rows).to(self.dtype).mul_(FEATURE_STEP)

    def split(self, x: Tensor, width: int) -> tuple[Tensor, Tensor]:
        first, rest = x.split([width, x.shape[1] - width], dim=1)
        return first, rest

    def numpy(self, x: Tensor) -> Floats:
        return x.float().numpy(force=True)

    def cache(self, entries: int, width: int) -> Tensor:
        return torch.empty(entries, width, device=self.device, dtype=self.dtype)

    def store(self, cache: Tensor, entries: Ints, keys_values: Tensor) -> None:
        cache[self.tensor(entries)] = keys_values


class TorchEmbedding:
    def __init__(self, kernels: TorchKernels, spec: EmbeddingSpec) -> None:
        self.kernels = kernels
        self.table = kernels.parameter(spec.table)
        self.scale = spec.scale
        self.sinusoids = None if spec.sinusoids is None else kernels.tensor(spec.sinusoids)

    def __call__(self, ids: Ints, positions: Ints) -> Tensor:
        x = functional.embedding(self.kernels.tensor(ids), self.table).float() * self.scale
        if self.sinusoids is not None:
            x = x + self.sinusoids[self.kernels.tensor(positions)]
        return self.kernels.drop(x)


class TorchNorm:
    def __init__(self, kernels: TorchKernels, spec: NormSpec) -> None:
        self.gain = kernels.parameter(spec.gain)
        self.bias = kernels.parameter(spec.bias) if spec.bias else None
        self.epsilon = spec.epsilon

    def __call__(self, x: Tensor) -> Tensor:
        gain = self.gain.float()
        if self.bias is None:
            return functional.rms_norm(x, gain.shape, gain, self.epsilon)
        return functional.layer_norm(x, gain.shape, gain, self.bias.float(), self.epsilon)


class TorchLinear:
    def __init__(self, kernels: TorchKernels, spec: LinearSpec) -> None:
        self.kernels = kernels
        self.weight = kernels.parameter(spec.weight)
        self.bias = kernels.parameter(spec.bias) if spec.bias else None
        self.norm = kernels.norm(spec.norm) if spec.norm else None
        self.activation, self.gated, self.scale = spec.activation, spec.gated, spec.scale

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.norm:
            x = self.norm(x)
        if self.scale != 1:
            x = x * self.scale
        y = functional.linear(x.to(self.weight.dtype), self.weight, self.bias)
        if self.activation and self.gated:
            gate, value = y.chunk(2, dim=1)
            y = ACTIVATIONS[self.activation](gate) * value
        elif self.activation:
            y = ACTIVATIONS[self.activation](y)
        return y if residual is None else self.kernels.drop(y, residual)


class TorchHead(TorchLinear):
    def log_probs(self, states: Tensor) -> Floats:
        return self(states).float().log_softmax(1).numpy(force=True)

    def top_k(self, states: Tensor, k: int, choices: Choices) -> tuple[Floats, Ints]:
        log_probs, tokens = self.candidates(states, k, choices)
        return log_probs.numpy(force=True), tokens.numpy(force=True)

    def candidates(self, states: Tensor, k: int, choices: Choices) -> tuple[Tensor, Tensor]:
        """`top_k`, left on the device."""
        classes, allowed, banned, asked = map(self.kernels.tensor, choices[:4])
        log_probs = self(states).float().log_softmax(1)
        asked_scores = log_probs.gather(1, asked.clamp(min=0).long())
        # Few rows differ, so the rules are spread over the vocabulary once for each kind.
        kinds, kind = allowed.unique(dim=0, return_inverse=True)
        log_probs.masked_fill_((~kinds)[:, classes][kind], -torch.inf)
        rows, columns = torch.where(banned >= 0)
        log_probs[rows, banned[rows, columns]] = -torch.inf
        return self._with_asked(*log_probs.topk(k), asked_scores, asked)

    def _with_asked(
        self, scores: Tensor, tokens: Tensor, asked_scores: Tensor, asked: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = torch.cat([scores, asked_scores.masked_fill(asked < 0, -torch.inf)], dim=1)
        return scores, torch.cat([tokens.to(asked.dtype), asked], dim=1)


class Padding(NamedTuple):
    """Packed sentences as a rectangle. Padding repeats a sentence's last token."""

    rows: Ints  # [S, longest]
    real: np.ndarray  # [S, longest]

    @classmethod
    def of(cls, starts: Ints, lengths: Ints) -> "Padding":
        places = np.arange(lengths.max(), dtype=np.int32)
        rows = starts[:, None] + np.minimum(places, lengths[:, None] - 1)
        return cls(rows, places < lengths[:, None])


class TorchAttention:
    """Further axes: H heads, Q queries and K keys of one sentence."""

    def __init__(self, kernels: TorchKernels, spec: AttentionSpec) -> None:
        self.kernels = kernels
        self.spec = spec
        self.relative_table = kernels.parameter(spec.relative.table) if spec.relative else None

    def __call__(
        self, queries: Tensor, keys_values: Tensor, query_offsets: Ints, key_offsets: Ints
    ) -> Tensor:
        asking = Padding.of(query_offsets[:-1], np.diff(query_offsets))
        seen = Padding.of(key_offsets[:-1], np.diff(key_offsets))
        contexts = self._attend(
            self._gather(queries, asking.rows, self.spec.heads),
            self._gather(keys_values, seen.rows, 2 * self.spec.heads),
            self._bias(np.arange(asking.rows.shape[1])[None], seen.real),
        )
        return contexts.index_select(0, self.kernels.tensor(np.flatnonzero(asking.real)))

    def cached(self, queries: Tensor, cache: Tensor, lookup: Lookup) -> Tensor:
        contexts = torch.empty_like(queries)
        # Queries of like length go together, so that one long sentence does not pad them all.
        bands = np.log2(lookup.lengths).astype(int)
        for band in np.unique(bands):
            members = np.flatnonzero(bands == band)
            lengths = lookup.lengths[members]
            seen = Padding.of(np.zeros_like(lengths), lengths)
            entries = lookup.table[lookup.rows[members, None], seen.rows]
            contexts[self.kernels.tensor(members)] = self._attend(
                self._gather(queries, members[:, None], self.spec.heads),
                self._gather(cache, entries, 2 * self.spec.heads),
                self._bias(lengths[:, None] - 1, seen.real),
            )
        return contexts

    def _gather(self, x: Tensor, index: np.ndarray, heads: int) -> Tensor:
        """[N, D] to [S, H, length, D / H]."""
        rows = x.index_select(0, self.kernels.tensor(index.ravel()))
        return rows.view(*index.shape, heads, -1).transpose(1, 2)

    def _bias(self, query_positions: np.ndarray, real_keys: np.ndarray) -> Tensor:
        """What is added to the scores; broadcasts to [S, H, Q, K]."""
        distances = np.arange(real_keys.shape[1]) - query_positions[..., None]
        visible = real_keys[:, None] & (distances <= 0) if self.spec.causal else real_keys[:, None]
        mask = np.where(visible, np.float32(0), np.float32(-np.inf))
        bias = self.kernels.tensor(mask[:, None]).to(self.kernels.dtype)
        if (relative := self.spec.relative) and self.relative_table is not None:
            reach = relative.reach
            buckets = self.kernels.tensor(relative.buckets[reach + distances.clip(-reach, reach)])
            bias = bias + functional.embedding(buckets, self.relative_table).permute(0, 3, 1, 2)
        return bias

    def _attend(self, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
        keys, values = keys_values.chunk(2, dim=1)
        with nullcontext() if queries.is_cpu else sdpa_kernel(_GPU_ATTENTION):
            contexts = functional.scaled_dot_product_attention(
                queries, keys, values, bias, scale=self.spec.scale
            )
        return contexts.transpose(1, 2).flatten(2).flatten(0, 1)


class TorchRecurrence:
    """States stay in float32, since their rounding errors would add up along a sentence."""

    def __init__(self, kernels: TorchKernels) -> None:
        self.kernels = kernels
        self.constant, self.put, self.drop = kernels.tensor, kernels.store, kernels.drop
        self.tanh = torch.tanh

    def projection(self, weight: Weight, bias: Weight) -> Projection:
        blocks, biases = self.kernels.parameter(weight), self.kernels.parameter(bias)

        def project(*inputs: Tensor) -> Tensor:
            x = torch.cat(inputs, dim=1).to(blocks.dtype)
            return functional.linear(x, blocks.flatten(0, 1), biases).float()

        return project

    def position_predictor(self, vector: Weight) -> PositionPredictor:
        direction = self.kernels.parameter(vector)

        def predict(x: Tensor, lengths: Ints) -> Tensor:
            return (self.kernels.tensor(lengths) * (x @ direction.float()).sigmoid())[:, None]

        return predict

    def attention(self, spec: StepAttentionSpec) -> StepAttention:
        vector = self.kernels.parameter(spec.vector) if spec.vector else None

        def attend(
            queries: Tensor, memory: Memory, lookup: Lookup, centres: Tensor
        ) -> tuple[Tensor, Tensor]:
            seen = Padding.of(np.zeros_like(lookup.lengths), lookup.lengths)
            entries = lookup.table[lookup.rows[:, None], seen.rows]
            keys, values = (
                self.take(side, entries.ravel()).unflatten(0, entries.shape) for side in memory
            )
            if vector is None:
                scores = (keys @ queries[..., None])[..., 0]
            else:
                scores = (keys + queries[:, None]).tanh() @ vector.float()
            distances = self.kernels.tensor(seen.rows) - centres
            visible = self.kernels.tensor(seen.real) & (distances.abs() <= spec.reach)
            weights = scores.masked_fill(~visible, -torch.inf).softmax(1)
            weights = weights * (distances.square() * (-spec.precision / 2)).exp()
            return (weights[:, None] @ values)[:, 0], weights.detach()

        return attend

    def table(self, entries: int, width: int) -> Tensor:
        return torch.empty(entries, width, device=self.kernels.device)

    def take(self, x: Tensor, rows: Ints | slice) -> Tensor:
        return x[rows] if isinstance(rows, slice) else x.index_select(0, self.kernels.tensor(rows))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(tuple(parts), dim=axis)

    def maxout(self, x: Tensor) -> Tensor:
        return torch.maximum(*x.chunk(2, dim=1))

    def gru_reset(self, gates: Tensor, previous: Tensor) -> Tensor:
        return gates.chunk(2, dim=1)[0].sigmoid() * previous

    def gru_update(self, gates: Tensor, previous: Tensor, candidate: Tensor) -> Tensor:
        return candidate.tanh().lerp(previous, gates.chunk(2, dim=1)[1].sigmoid())

    def lstm_cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = gates.chunk(4, dim=1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

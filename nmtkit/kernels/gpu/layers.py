"""The reference layers, with norms, attention and the choice of tokens done by Triton.

Indices may be tensors on the device. Then nothing here reads from the host or waits for it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtkit.kernels.gpu.ancestors import attend_to_entries
from nmtkit.kernels.gpu.attention import PackedAttention
from nmtkit.kernels.gpu.norm import Normalize
from nmtkit.kernels.gpu.vocabulary import best_tokens
from nmtkit.kernels.interface import AttentionSpec, Choices, Ints, LinearSpec, Lookup, NormSpec
from nmtkit.kernels.reference import TorchAttention, TorchHead, TorchKernels, TorchLinear, TorchNorm


class GpuKernels(TorchKernels):
    def norm(self, spec: NormSpec) -> TorchNorm:
        return GpuNorm(self, spec, torch.float32)

    def linear(self, spec: LinearSpec) -> TorchLinear:
        linear = super().linear(spec)
        linear.norm = GpuNorm(self, spec.norm, self.dtype) if spec.norm else None
        return linear

    def attention(self, spec: AttentionSpec) -> TorchAttention:
        return GpuAttention(self, spec)

    def head(self, spec: LinearSpec) -> TorchHead:
        return GpuHead(self, spec)


class GpuNorm(TorchNorm):
    def __init__(self, kernels: TorchKernels, spec: NormSpec, dtype: torch.dtype) -> None:
        super().__init__(kernels, spec)
        self._dtype = dtype

    def __call__(self, x: Tensor) -> Tensor:
        return Normalize.apply(x, self.gain, self.bias, self.epsilon, self._dtype)


class GpuAttention(TorchAttention):
    def __init__(self, kernels: TorchKernels, spec: AttentionSpec) -> None:
        super().__init__(kernels, spec)
        self._buckets = kernels.tensor(spec.relative.buckets) if spec.relative else None

    def __call__(
        self, queries: Tensor, keys_values: Tensor, query_offsets: Ints, key_offsets: Ints
    ) -> Tensor:
        asking = self.kernels.tensor(query_offsets)
        seen = asking if key_offsets is query_offsets else self.kernels.tensor(key_offsets)
        return PackedAttention.apply(queries, keys_values, self._biases(), asking, seen, self.spec)

    def cached(self, queries: Tensor, cache: Tensor, lookup: Lookup) -> Tensor:
        if isinstance(lookup.table, np.ndarray):  # Only the part in use is worth sending.
            used, rows = np.unique(lookup.rows, return_inverse=True)
            part = lookup.table[used, : lookup.lengths.max()]
            lookup = Lookup(part, rows.astype(np.int32), lookup.lengths)
        table, places, lengths = map(self.kernels.tensor, lookup)
        return attend_to_entries(queries, cache, table, places, lengths, self._biases(), self.spec)

    def _biases(self) -> Tensor | None:
        if self._buckets is None or self.relative_table is None:
            return None
        return functional.embedding(self._buckets, self.relative_table.float())


class GpuHead(TorchHead):
    def candidates(self, states: Tensor, k: int, choices: Choices) -> tuple[Tensor, Tensor]:
        *rules, asked = (self.kernels.tensor(each).contiguous() for each in choices[:4])
        logits = self(states)
        log_probs, tokens, normalizers = best_tokens(logits, k, *rules)
        asked_scores = logits.gather(1, asked.clamp(min=0).long()) - normalizers
        return self._with_asked(log_probs, tokens, asked_scores, asked)

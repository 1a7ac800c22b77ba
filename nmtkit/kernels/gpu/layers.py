"""The reference layers, with Triton's kernels in the place of some of their operations.

Indices may be tensors on the device. Then nothing here reads from the host or waits for it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtkit.kernels import fallback
from nmtkit.kernels.gpu.ancestors import attend_to_entries
from nmtkit.kernels.gpu.attention import PackedAttention
from nmtkit.kernels.gpu.dropout import FusedDropout, Mask
from nmtkit.kernels.gpu.norm import Normalize
from nmtkit.kernels.gpu.vocabulary import best_tokens, differentiate
from nmtkit.kernels.interface import AttentionSpec, Choices, Ints, LinearSpec, Lookup, NormSpec
from nmtkit.kernels.reference import TorchAttention, TorchHead, TorchKernels, TorchLinear, TorchNorm
from nmtkit.kernels.trainable import AutogradKernels, Objective, Parameter

Method = TypeVar("Method", bound=Callable[..., Any])


def replaces(reference: Callable[..., Any], part: str) -> Callable[[Method], Method]:
    """The method takes the place of `reference` for as long as the kernels of `part` work."""

    def decorate(tuned: Method) -> Method:
        @wraps(tuned)
        def call(*arguments: Any) -> Any:
            if part not in fallback.failures:
                with suppress(fallback.KernelError):
                    return tuned(*arguments)
            last = arguments[-1].rows if isinstance(arguments[-1], Lookup) else arguments[-1]
            if "attention" in part and isinstance(last, Tensor):
                raise fallback.KernelError  # The reference needs its indices on the host.
            return reference(*arguments)

        return cast(Method, call)

    return decorate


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

    @replaces(TorchNorm.__call__, "norm")
    def __call__(self, x: Tensor) -> Tensor:
        return Normalize.apply(x, self.gain, self.bias, self.epsilon, self._dtype)


class GpuAttention(TorchAttention):
    def __init__(self, kernels: TorchKernels, spec: AttentionSpec) -> None:
        super().__init__(kernels, spec)
        self._buckets = kernels.tensor(spec.relative.buckets) if spec.relative else None

    @replaces(TorchAttention.__call__, "attention")
    def __call__(
        self, queries: Tensor, keys_values: Tensor, query_offsets: Ints, key_offsets: Ints
    ) -> Tensor:
        asking = self.kernels.tensor(query_offsets)
        seen = asking if key_offsets is query_offsets else self.kernels.tensor(key_offsets)
        return PackedAttention.apply(queries, keys_values, self._biases(), asking, seen, self.spec)

    @replaces(TorchAttention.cached, "cached_attention")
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
    @replaces(TorchHead.candidates, "top_k")
    def candidates(self, states: Tensor, k: int, choices: Choices) -> tuple[Tensor, Tensor]:
        *rules, asked = (self.kernels.tensor(each).contiguous() for each in choices[:4])
        logits = self(states)
        log_probs, tokens, normalizers = best_tokens(logits, k, *rules)
        asked_scores = logits.gather(1, asked.clamp(min=0).long()) - normalizers
        return self._with_asked(log_probs, tokens, asked_scores, asked)


class GpuTrainingKernels(AutogradKernels, GpuKernels):
    """All that follows `begin` can be recorded, and replayed after another `begin`."""

    logits_at_once = 2**27

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(parameters)
        self._rate = torch.zeros((), device=self.device)
        self._seed = torch.zeros((), dtype=torch.int64, device=self.device)
        self._masks = 0

    def begin(self, dropout: float, seed: int) -> None:
        super().begin(dropout, seed)
        self._rate.fill_(dropout)
        self._seed.fill_(seed % 2**30 << 32)  # The low half counts masks.
        self._masks = 0

    @replaces(AutogradKernels.drop, "dropout")
    def drop(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.dropout:
            return super().drop(x, residual)
        self._masks += 1
        return FusedDropout.apply(x, residual, Mask(self._rate, self._seed, self._masks))

    def loss(self, states: Tensor, labels: Ints, objective: Objective | None) -> Tensor:
        self._masks = 0  # A step is recorded straight after it has run.
        return super().loss(states, labels, objective)

    @replaces(AutogradKernels._span_loss, "loss")
    def _span_loss(self, states: Tensor, labels: Tensor, objective: Objective | None) -> Tensor:
        logits = self._head(states.flatten(0, 1))
        gradient = logits.data  # The product's backward pass does not read its result.
        by_pass = gradient.view(len(states), len(labels), -1)
        losses = differentiate(by_pass, labels, objective or Objective(), self.loss_scale)
        if objective:
            logits.backward(gradient)
        return losses.sum()

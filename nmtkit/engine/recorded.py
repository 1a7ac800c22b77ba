"""A Transformer's search steps on a GPU, each replayed as one CUDA graph.

The search stays on the host. It sends the cache entries that each hypothesis reads, and gets back
the best tokens.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.kernels import fallback
from nmtkit.kernels.compiler import kernel
from nmtkit.kernels.cuda import DevicePacked, Download, Graphs, bucket_step, upload
from nmtkit.kernels.interface import Choices, Floats, Ints, Lookup, Packed
from nmtkit.kernels.reference import TorchHead
from nmtkit.models.stepping import TransformerSteps
from nmtkit.models.transformer import Transformer

# Rows and source tokens are rounded up to one of two sizes in each octave, and to at least this.
_FEWEST_ROWS = 64


class PendingStep(NamedTuple):
    """Stands for the decoder's states, which are computed along with what the head is asked."""

    tokens: Ints
    ancestors: Lookup
    sources: Lookup


class RecordedSteps:
    """`Steps` that are their own head."""

    def __init__(self, model: Transformer, entries: int) -> None:
        self._plain, self._spare_entry = TransformerSteps(model, entries + 1), entries
        self.head, self.lead_in, self.prefill = self, self._plain.lead_in, self._plain.prefill
        self._head = cast(TorchHead, model.head)
        self._device = self._head.kernels.device
        self._graphs = Graphs(self._device)
        # The entries that a step reads, row after row. Their number does not shape a graph.
        self._entries = torch.empty(0, dtype=torch.int32, device=self._device)
        self._classes: Tensor | None = None

    def admit(self, sources: Packed, entries: Ints) -> None:
        if not (fallback.failures or self._plain.model.config.picture_width):
            with suppress(fallback.KernelError):
                return self._replay_encoder(sources, entries)
        return self._plain.admit(sources, entries)

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> PendingStep:
        return PendingStep(tokens, ancestors, sources)

    def log_probs(self, states: PendingStep) -> Floats:
        return self._head.log_probs(self._plain.step(*states))

    def top_k(self, states: PendingStep, k: int, choices: Choices) -> tuple[Floats, Ints]:
        if not fallback.failures:
            with suppress(fallback.KernelError):
                return self._replay_decoder(states, k, choices)
        return self._head.top_k(self._plain.step(*states), k, choices)

    def _replay_encoder(self, sources: Packed, entries: Ints) -> None:
        """Sentences of one token fill the batch up."""
        count, size = len(entries), _bucket(len(entries))
        offsets = np.append(sources.offsets, np.arange(count + 1, size + 1, dtype=np.int32))
        entries = np.append(entries, np.full(size - count, self._spare_entry, np.int32))
        arrays = DevicePacked.arrays(Packed(np.resize(sources.ids, size), offsets))
        self._graphs.run(None, self._encode, entries, *arrays)

    def _encode(self, entries: Any, *sources: Tensor) -> Tensor:
        self._plain.admit(cast(Packed, DevicePacked(*sources)), entries)
        return entries[:0]

    def _replay_decoder(self, step: PendingStep, k: int, choices: Choices) -> tuple[Floats, Ints]:
        """Copies of the last row fill the batch up. They store what that row stores."""
        count = len(step.tokens)
        banned, asked = (_widened(each) for each in (choices.banned, choices.asked))
        entries, *arrays = _gather(*step, choices.allowed, banned, asked, _bucket(count))
        if len(self._entries) < len(entries) + MAX_POSITIONS:
            self._entries = self._entries.new_empty(4 * len(entries) + 2**20)
        self._entries[: len(entries)].copy_(upload(entries, self._device))
        if self._classes is None:
            self._classes = upload(choices.classes, self._device)
        work: Callable[..., Tensor] = partial(self._decode, k)
        found = Download(self._graphs.run((k, len(self._entries)), work, *arrays)).numpy()
        scores, tokens = np.ascontiguousarray(found[:, :count, : k + choices.asked.shape[1]])
        return scores.view(np.float32), tokens

    def _decode(self, k: int, rows: Any, *rules: Any) -> Tensor:
        tokens, *places = rows
        # Each row of this table begins one entry after the row before.
        table: Any = self._entries.unfold(0, MAX_POSITIONS + 1, 1)
        states = self._plain.step(tokens, Lookup(table, *places[:2]), Lookup(table, *places[2:]))
        scores, best = self._head.candidates(
            states, k, Choices._make([self._classes, *rules, None])
        )
        return torch.stack([scores.view(torch.int32), best])


def _bucket(count: int) -> int:
    return count + -count % bucket_step(count, _FEWEST_ROWS, 2)


def _widened(tokens: Ints) -> Ints:
    """With a power of two of columns."""
    if not (width := tokens.shape[1]) & (width - 1):
        return tokens
    return np.pad(tokens, ((0, 0), (0, (1 << width.bit_length()) - width)), constant_values=-1)


@kernel
def _gather(
    tokens: Ints,
    ancestors: Lookup,
    sources: Lookup,
    allowed: np.ndarray,
    banned: Ints,
    asked: Ints,
    size: int,
) -> tuple[np.ndarray, ...]:
    """The entries that the rows read, and the other inputs of `_decode` for `size` rows."""
    entries = np.empty(ancestors.lengths.sum() + sources.lengths.sum(), np.int32)
    # Tokens, then the start and the length of the ancestors, then those of the source.
    rows, used = np.empty((5, size), np.int32), 0
    for side, lookup in enumerate((ancestors, sources)):
        for n in range(len(tokens)):
            if not n or lookup.rows[n] != lookup.rows[n - 1]:  # A beam shares its source.
                for position in range(lookup.lengths[n]):
                    entries[used + position] = lookup.table[lookup.rows[n], position]
                used += lookup.lengths[n]
            rows[0, n], rows[2 * side + 2, n] = tokens[n], lookup.lengths[n]
            rows[2 * side + 1, n] = used - lookup.lengths[n]
    taken = np.minimum(np.arange(size), len(tokens) - 1)
    for n in range(len(tokens), size):
        for field in range(len(rows)):
            rows[field, n] = rows[field, n - 1]
    return entries[:used], rows, allowed[taken], banned[taken], asked[taken]

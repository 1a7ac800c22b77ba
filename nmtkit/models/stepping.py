"""Either family of model, built from its settings and put behind the search's step interface."""

from collections.abc import Sequence

import numpy as np

from nmtkit.config.models import ModelConfig, RecurrentConfig
from nmtkit.kernels.interface import Array, Ints, Kernels, Lookup, Memory, Packed
from nmtkit.models.recurrent import Recurrent, StepSource
from nmtkit.models.transformer import Transformer
from nmtkit.models.weights import Weights

Model = Transformer | Recurrent


class TransformerSteps:
    """An entry holds one token's keys and values in each decoder layer, source or target alike."""

    def __init__(self, model: Transformer, entries: int) -> None:
        self.model, self.head = model, model.head
        self.lead_in = [] if model.config.lead_in_id is None else [model.config.lead_in_id]
        width = 2 * model.config.attention_width
        self.caches = [model.kernels.cache(entries, width) for _ in model.decoder.layers]

    def admit(self, sources: Packed, entries: Ints) -> None:
        for cache, memory in zip(self.caches, self.model.encode(sources), strict=True):
            self.model.kernels.store(cache, entries, memory)

    def prefill(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        self.step(tokens, ancestors, sources)  # Each layer stores all rows before any attends.

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> Array:
        model, caches = self.model, self.caches
        positions = ancestors.lengths - 1
        entries = ancestors.table[ancestors.rows, positions]

        def attend_self(layer: int, queries: Array, keys_values: Array) -> Array:
            model.kernels.store(caches[layer], entries, keys_values)
            return model.decoder.attention.cached(queries, caches[layer], ancestors)

        def attend_source(layer: int, queries: Array) -> Array:
            return model.source_attention.cached(queries, caches[layer], sources)

        return model.decoder(tokens, positions, attend_self, attend_source)


class RecurrentSteps:
    """A target token's entry holds the decoder's state after it.

    A source token's holds its key and value, and the first of a sentence also the initial state.
    Without an encoder, one extra entry holds the initial state of all sentences.
    """

    lead_in = ()

    def __init__(self, model: Recurrent, entries: int) -> None:
        self.model, self.head, self.ops = model, model.head, model.ops
        config = model.config
        self.states = [self.ops.table(entries + 1, width) for width in config.state_widths]
        self.memory = None
        self._extra_entry = np.array([entries], np.int32)
        if not config.has_encoder:
            self._put(self.states, self._extra_entry, model.zero_state(1))
        if config.attends:
            widths = config.width, config.annotation_width
            self.memory = Memory(*(self.ops.table(entries, width) for width in widths))

    def admit(self, sources: Packed, entries: Ints) -> None:
        memory, state = self.model.encode(sources)
        self._put(self.memory or (), entries, memory or ())
        self._put(self.states, entries[sources.offsets[:-1]], state)

    def prefill(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        for length in range(1, ancestors.lengths.max() + 1):
            due = ancestors.lengths == length
            self.step(tokens[due], ancestors.only(due), sources.only(due))

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> Array:
        table, rows, positions = ancestors.table, ancestors.rows, ancestors.lengths - 1
        has_encoder = self.model.config.has_encoder
        initial = sources.table[sources.rows, 0] if has_encoder else self._extra_entry
        parents = np.where(positions, table[rows, positions - 1], initial)
        step = self.model.decoder(
            self.model.embed(tokens, positions),
            [self.ops.take(part, parents) for part in self.states],
            StepSource(self.memory, sources, positions),
        )
        self._put(self.states, table[rows, positions], step.state)
        return step.output

    def _put(self, tables: Sequence[Array], entries: Ints, parts: Sequence[Array]) -> None:
        for table, part in zip(tables, parts, strict=True):
            self.ops.put(table, entries, part)


def build_model(config: ModelConfig, weights: Weights, kernels: Kernels) -> Model:
    if isinstance(config, RecurrentConfig):
        return Recurrent(config, weights, kernels)
    return Transformer(config, weights, kernels)


def stepping(model: Model, entries: int) -> TransformerSteps | RecurrentSteps:
    """The model behind the search's step interface, with a cache of `entries` tokens."""
    if isinstance(model, Recurrent):
        return RecurrentSteps(model, entries)
    return TransformerSteps(model, entries)

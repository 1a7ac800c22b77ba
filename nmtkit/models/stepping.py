"""The Transformer behind the step interface of `search.interface`."""

from nmtkit.kernels.interface import Array, Ints, Lookup, Packed
from nmtkit.models.transformer import Transformer


class TransformerSteps:
    """An entry holds one token's keys and values in each decoder layer, source or target alike."""

    def __init__(self, model: Transformer, entries: int) -> None:
        self.model, self.head = model, model.head
        width = 2 * model.config.attention_width
        self.caches = [model.kernels.cache(entries, width) for _ in model.memories]

    def admit(self, sources: Packed, entries: Ints) -> None:
        for cache, memory in zip(self.caches, self.model.encode(sources), strict=True):
            self.model.kernels.store(cache, entries, memory)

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

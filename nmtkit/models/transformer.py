"""The Transformer, for training and translation alike. Axes are those of `kernels.interface`."""

from collections.abc import Callable

import numpy as np

from nmtkit.config.models import TransformerConfig
from nmtkit.kernels.interface import (
    Array,
    AttentionSpec,
    EmbeddingSpec,
    Floats,
    Ints,
    Kernels,
    LinearSpec,
    NormSpec,
    Packed,
    RelativeBias,
    Weight,
)
from nmtkit.models.embeddings import SourceEmbedding, distance_buckets, embedding_tables, sinusoids
from nmtkit.models.weights import Weights

# The caller decides what a query sees: its sentence, or entries of a cache.
AttendSelf = Callable[[int, Array, Array], Array]  # layer, queries, keys and values
AttendSource = Callable[[int, Array], Array]  # layer, queries


class Parts:
    """Names and shapes the weights of the parts that recur in a Transformer."""

    def __init__(self, config: TransformerConfig, weights: Weights, kernels: Kernels) -> None:
        self.config, self.weights, self.kernels = config, weights, kernels
        self.sinusoids = sinusoids(config) if config.positions == "sinusoidal" else None

    def matrix(self, name: str, inputs: int, outputs: int) -> LinearSpec:
        deviation = (2 / (inputs + outputs)) ** 0.5
        weight = self.weights.take(f"{name}.weight", outputs, inputs, deviation=deviation)
        bias = self.weights.take(f"{name}.bias", outputs) if self.config.biases else None
        return LinearSpec(weight, bias)

    def norm(self, name: str) -> NormSpec:
        config = self.config
        gain = self.weights.take(f"{name}.gain", config.width, mean=1)
        bias = self.weights.take(f"{name}.bias", config.width) if config.norm == "layer" else None
        return NormSpec(gain, bias, config.norm_epsilon)

    def table(self, name: str, size: int) -> Weight:
        return self.weights.take(name, size, self.config.width, deviation=self.config.width**-0.5)

    def attention(self, bias_name: str | None = None, causal: bool = False) -> AttentionSpec:
        config = self.config
        relative = None
        if bias_name and config.positions == "relative":
            count, reach = config.relative_buckets, config.relative_reach
            table = self.weights.take(bias_name, count, config.heads, deviation=0.1)
            relative = RelativeBias(table, distance_buckets(count, reach, causal))
        return AttentionSpec(config.heads, config.attention_scale, causal, relative)


class Sublayer:
    """A projection out of the residual stream and one back into it, with their norm."""

    def __init__(self, parts: Parts, name: str, opening: LinearSpec, hidden_width: int) -> None:
        kernels = parts.kernels
        norm = parts.norm(f"{name}.norm")
        pre_norm = parts.config.norm_position == "pre"
        self.open = kernels.linear(opening._replace(norm=norm if pre_norm else None))
        closing = parts.matrix(f"{name}.output", hidden_width, parts.config.width)
        self.output = kernels.linear(closing._replace(after_relu=opening.activation == "relu"))
        self.post_norm = None if pre_norm else kernels.norm(norm)

    @classmethod
    def attention(cls, parts: Parts, name: str, projections: int) -> "Sublayer":
        """Opens with queries alone (1 projection), or with queries, keys and values (3)."""
        width, hidden_width = parts.config.width, parts.config.attention_width
        opening = parts.matrix(f"{name}.input", width, projections * hidden_width)
        return cls(parts, name, opening, hidden_width)

    @classmethod
    def feed_forward(cls, parts: Parts, name: str) -> "Sublayer":
        config = parts.config
        outputs = config.feed_forward_width * (2 if config.gated else 1)
        opening = parts.matrix(f"{name}.input", config.width, outputs)
        opening = opening._replace(activation=config.activation, gated=config.gated)
        return cls(parts, name, opening, config.feed_forward_width)

    def close(self, x: Array, hidden: Array) -> Array:
        x = self.output(hidden, residual=x)
        return self.post_norm(x) if self.post_norm else x


class Layer:
    def __init__(self, parts: Parts, name: str, reads_source: bool) -> None:
        self.self_attention = Sublayer.attention(parts, f"{name}.self_attention", 3)
        self.source_attention = (
            Sublayer.attention(parts, f"{name}.source_attention", 1) if reads_source else None
        )
        self.feed_forward = Sublayer.feed_forward(parts, f"{name}.feed_forward")


class Stack:
    """The encoder or the decoder."""

    def __init__(self, parts: Parts, name: str, table: Weight, depth: int, decodes: bool) -> None:
        config, kernels = parts.config, parts.kernels
        scale = config.width**0.5 if config.scale_embeddings else 1.0
        self.split, self.attention_width = kernels.split, config.attention_width
        self.embed = kernels.embedding(EmbeddingSpec(table, scale, parts.sinusoids))
        self.attention = kernels.attention(parts.attention(f"{name}.relative_bias", decodes))
        reads_source = decodes and config.has_encoder
        self.layers = [Layer(parts, f"{name}.{index}", reads_source) for index in range(depth)]
        self.norm_spec = parts.norm(f"{name}.norm") if config.norm_position == "pre" else None
        self.norm = kernels.norm(self.norm_spec) if self.norm_spec else None

    def __call__(
        self,
        ids: Ints,
        positions: Ints,
        attend_self: AttendSelf,
        attend_source: AttendSource | None = None,
    ) -> Array:
        return self._layers(self.embed(ids, positions), attend_self, attend_source)

    def _layers(
        self, x: Array, attend_self: AttendSelf, attend_source: AttendSource | None
    ) -> Array:
        for index, layer in enumerate(self.layers):
            queries, keys_values = self.split(layer.self_attention.open(x), self.attention_width)
            x = layer.self_attention.close(x, attend_self(index, queries, keys_values))
            if layer.source_attention and attend_source:
                queries = layer.source_attention.open(x)
                x = layer.source_attention.close(x, attend_source(index, queries))
            x = layer.feed_forward.close(x, layer.feed_forward.open(x))
        return self.norm(x) if self.norm else x

    def read(self, x: Array, offsets: Ints, attend_source: AttendSource | None = None) -> Array:
        """Run over whole sentences at once, from their embeddings."""

        def attend_self(_: int, queries: Array, keys_values: Array) -> Array:
            return self.attention(queries, keys_values, offsets, offsets)

        return self._layers(x, attend_self, attend_source)


class Transformer:
    def __init__(self, config: TransformerConfig, weights: Weights, kernels: Kernels) -> None:
        self.config, self.kernels = config, kernels
        parts = Parts(config, weights, kernels)
        source_table, target_table = embedding_tables(config, weights, config.width)
        size, depth = config.target_vocab_size, config.encoder_layers
        self.encoder = source_table and Stack(parts, "encoder", source_table, depth, decodes=False)
        self.decoder = Stack(parts, "decoder", target_table, config.decoder_layers, decodes=True)
        if self.encoder:
            embed = self.encoder.embed
            self.embed_source = SourceEmbedding(config, weights, kernels, embed, config.width)
        self.source_attention = kernels.attention(parts.attention())
        self.memories = [
            kernels.linear(
                parts.matrix(f"decoder.{index}.memory", config.width, 2 * config.attention_width)
            )
            for index in range(config.decoder_layers if self.encoder else 0)
        ]
        self.outputs = target_table if config.tie_output else parts.table("output.weight", size)
        self.head = kernels.head(
            LinearSpec(
                self.outputs,
                weights.take("output.bias", size) if config.output_bias else None,
                scale=config.width**-0.5 if config.scale_output else 1.0,
                after_norm=self.decoder.norm_spec,
            )
        )

    def encode(self, sources: Packed) -> list[Array]:
        """The keys and values that each decoder layer reads from the source."""
        if not self.encoder:
            return []
        encoded = self.encoder.read(self.embed_source(sources), sources.offsets)
        return [memory(encoded) for memory in self.memories]

    def teacher_force(
        self,
        sources: Packed,
        decoder_inputs: Packed,
        observe: Callable[[Array, Array], None] | None = None,
    ) -> Array:
        """Decoder states [N, D]. `observe` is shown each layer's source queries and memory."""
        memories = self.encode(sources)
        decoder_inputs, given = self._with_lead_in(decoder_inputs)

        def attend_source(layer: int, queries: Array) -> Array:
            if observe:
                observe(given(queries), memories[layer])
            return self.source_attention(
                queries, memories[layer], decoder_inputs.offsets, sources.offsets
            )

        x = self.decoder.embed(decoder_inputs.ids, decoder_inputs.positions)
        return given(self.decoder.read(x, decoder_inputs.offsets, attend_source))

    def force_with_attention(
        self, sources: Packed, inputs: Packed
    ) -> tuple[Array, Callable[[int], Floats], Floats]:
        """The states, a function from a pair's number to its attention, and `projected_values`.

        Attention is [layers, heads, steps, source tokens].
        """
        layers: list[tuple[Floats, Floats]] = []
        memories: list[Array] = []

        def observe(queries: Array, memory: Array) -> None:
            memories.append(memory)
            layers.append((self.kernels.numpy(queries), self.kernels.numpy(memory)))

        def attention_of(pair: int) -> Floats:
            steps, tokens = (slice(*side.offsets[pair : pair + 2]) for side in (inputs, sources))
            return np.stack([self._attention_weights(q[steps], kv[tokens]) for q, kv in layers])

        states = self.teacher_force(sources, inputs, observe)
        return states, attention_of, self.projected_values(memories)

    def projected_values(self, memories: list[Array]) -> Floats:
        """[N, D]: what each source token adds to the decoder's state if every head looks at it."""
        blocks = [layer.source_attention for layer in self.decoder.layers if layer.source_attention]
        values = (self.kernels.split(each, self.config.attention_width)[1] for each in memories)
        # Multiplying makes the contiguous copy that the tuned kernels need.
        parts = (block.output(own * 1) for block, own in zip(blocks, values, strict=True))
        return self.kernels.numpy(sum(parts))

    def _attention_weights(self, queries: Floats, memory: Floats) -> Floats:
        heads = self.config.heads
        queries = queries.reshape(len(queries), heads, -1).transpose(1, 0, 2)
        keys = memory.reshape(len(memory), 2 * heads, -1)[:, :heads]
        scores = queries @ keys.transpose(1, 2, 0) * self.config.attention_scale
        weights: Floats = np.exp(scores - scores.max(axis=2, keepdims=True))
        return weights / weights.sum(axis=2, keepdims=True)

    def _with_lead_in(self, inputs: Packed) -> tuple[Packed, Callable[[Array], Array]]:
        """What the decoder reads, and the function that picks out the rows of `inputs`."""
        if self.config.lead_in_id is None:
            return inputs, lambda rows: rows
        inputs = inputs.after([[self.config.lead_in_id]] * len(inputs.lengths))
        given = np.flatnonzero(inputs.positions)
        return inputs, lambda rows: rows[given]

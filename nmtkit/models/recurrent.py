"""The recurrent encoder-decoder, for training and translation alike.

docs/recurrent.md gives each preset's equations. Axes are those of `kernels.interface`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nmtkit.config.models import RecurrentConfig
from nmtkit.kernels.interface import (
    Array,
    EmbeddingSpec,
    Floats,
    Ints,
    Kernels,
    LinearSpec,
    Lookup,
    Memory,
    Packed,
    Projection,
    Recurrence,
    StepAttentionSpec,
    Weight,
)
from nmtkit.models.embeddings import SourceEmbedding, embedding_tables
from nmtkit.models.weights import Weights

# A cell's output comes first. Each part has a row for each sentence.
State = list[Array]


class RecurrentBuilder:
    """Names and shapes the weights of a recurrent model."""

    def __init__(self, weights: Weights, ops: Recurrence) -> None:
        self.weights, self.ops = weights, ops

    def projection(
        self, name: str, inputs: int, outputs: int, biases: Sequence[float] = (0,)
    ) -> Projection:
        """A block of `outputs` for each of `biases`, at which its own biases start."""
        shape = len(biases), outputs, inputs
        weight = self.weights.take(f"{name}.weight", *shape, deviation=inputs**-0.5)
        means = np.repeat(biases, outputs)
        return self.ops.projection(
            weight, self.weights.take(f"{name}.bias", len(means), mean=means)
        )


class GRU:
    """Cho et al. 2014, equations 5 to 8: the reset gate acts before the product."""

    parts = 1

    def __init__(self, builder: RecurrentBuilder, name: str, inputs: int, width: int) -> None:
        self.ops = builder.ops
        self.gates = builder.projection(f"{name}.gates", inputs + width, width, biases=(0, 0))
        self.candidate = builder.projection(f"{name}.candidate", inputs + width, width)

    def __call__(self, inputs: Sequence[Array], state: State) -> State:
        [previous] = state
        gates = self.gates(*inputs, previous)
        candidate = self.candidate(*inputs, self.ops.gru_reset(gates, previous))
        return [self.ops.gru_update(gates, previous, candidate)]


class LSTM:
    """Zaremba et al. 2014: no peepholes. The forget gate starts open."""

    parts = 2

    def __init__(self, builder: RecurrentBuilder, name: str, inputs: int, width: int) -> None:
        self.ops = builder.ops
        self.gates = builder.projection(f"{name}.gates", inputs + width, width, biases=(0, 1, 0, 0))

    def __call__(self, inputs: Sequence[Array], state: State) -> State:
        previous, cell = state
        return [*self.ops.lstm_cell(self.gates(*inputs, previous), cell)]


CELLS: dict[str, type[GRU | LSTM]] = {"gru": GRU, "lstm": LSTM}


class TimeMajor:
    """Packed tokens put in order of time, and within a step by falling length of sentence.

    So the sentences that are still going are always the first rows, and nothing is padded.
    """

    def __init__(self, sentences: Packed, backwards: bool = False) -> None:
        starts, lengths = sentences.offsets[:-1], sentences.lengths
        self.order = np.argsort(-lengths, kind="stable").astype(np.int32)
        steps, rows = np.nonzero(np.arange(lengths.max())[:, None] < lengths[self.order])
        owners = self.order[rows]
        # The packed token at each place in time, and the reverse.
        self.tokens = starts[owners] + (lengths[owners] - 1 - steps if backwards else steps)
        self.places = np.argsort(self.tokens).astype(np.int32)
        self.last = self.places[starts if backwards else starts + lengths - 1]
        bounds = np.append(0, np.bincount(steps).cumsum()).tolist()
        self.spans = [slice(*span) for span in pairwise(bounds)]


def unfinished_rows(ops: Recurrence, state: State, span: slice) -> State:
    return [ops.take(part, slice(span.stop - span.start)) for part in state]


class StepSource(NamedTuple):
    """What each row of a decoder step can attend to, and the number of that step."""

    memory: Memory | None
    lookup: Lookup
    steps: Ints


class StepResult(NamedTuple):
    output: Array  # For the head.
    state: State
    weights: Array | None  # Of attention, [N, longest source].


class Encoder:
    def __init__(
        self, config: RecurrentConfig, builder: RecurrentBuilder, embed: SourceEmbedding
    ) -> None:
        self.ops, self.embed, self.width = builder.ops, embed, config.width
        self.embedded, backwards = config.embedding_width, config.reverse_source
        self.directions = [backwards, not backwards] if config.bidirectional else [backwards]
        inputs = [config.embedding_width] + [config.annotation_width] * (config.encoder_layers - 1)
        self.layers = [
            [
                CELLS[config.cell](builder, f"encoder.{index}.{direction}", size, config.width)
                for direction in ("first", "second")[: len(self.directions)]
            ]
            for index, size in enumerate(inputs[: config.encoder_layers])
        ]

    def __call__(self, sources: Packed) -> tuple[Array, list[list[State]]]:
        """Each token's annotation, and the final state of each layer and direction."""
        x, finals = self.embed(sources), []
        if not self.layers:
            return x, [[[self._mean(x, sources)]]]
        layouts = [TimeMajor(sources, backwards) for backwards in self.directions]
        for cells in self.layers:
            runs = [self._run(*run, x) for run in zip(cells, layouts, strict=True)]
            x = self.ops.drop(self.ops.concatenate([outputs for outputs, _ in runs], axis=1))
            finals.append([final for _, final in runs])
        return x, finals

    def _mean(self, x: Array, sources: Packed) -> Array:
        """Of each sentence's rows: a query of zeros attends to them all alike."""
        count, attend = (
            len(sources.lengths),
            self.ops.attention(StepAttentionSpec(None, math.inf, 0.0)),
        )
        queries, centres = (
            self.ops.constant(np.zeros((count, size), np.float32)) for size in (self.embedded, 1)
        )
        return attend(queries, Memory(x, x), _own_tokens(sources), centres)[0]

    def _run(self, cell: GRU | LSTM, layout: TimeMajor, x: Array) -> tuple[Array, State]:
        ops, history = self.ops, []
        zeros = np.zeros((len(layout.order), self.width), np.float32)
        x, state = ops.take(x, layout.tokens), [ops.constant(zeros)] * cell.parts
        for span in layout.spans:
            state = cell([ops.take(x, span)], unfinished_rows(ops, state, span))
            history.append(state)
        states = [ops.concatenate(part, axis=0) for part in zip(*history, strict=True)]
        return ops.take(states[0], layout.places), [ops.take(s, layout.last) for s in states]


class Bridge:
    """From the encoder's final states to the decoder's first."""

    def __init__(self, config: RecurrentConfig, builder: RecurrentBuilder) -> None:
        self.config, self.ops = config, builder.ops
        width, count = config.width, config.decoder_layers * CELLS[config.cell].parts
        if config.context == "fixed":
            self.summary = builder.projection("bridge.summary", config.annotation_width, width)
        if config.maxout:
            inputs = width if config.encoder_layers else config.annotation_width
            self.starts = [builder.projection(f"bridge.{n}", inputs, width) for n in range(count)]

    def __call__(self, finals: list[list[State]], sentences: int) -> State:
        config, ops = self.config, self.ops
        if not config.maxout:
            state = [part for layer in finals[-config.decoder_layers :] for part in layer[-1]]
            zeros = np.zeros((sentences, config.readout_width), np.float32)
            return [*state, ops.constant(zeros)] if config.input_feeding else state
        outputs = [state[0] for state in finals[-1]]
        fixed = [ops.tanh(self.summary(*outputs))] if config.context == "fixed" else []
        return [ops.tanh(start((fixed or outputs)[-1])) for start in self.starts] + fixed


class SourceAttention:
    def __init__(self, config: RecurrentConfig, builder: RecurrentBuilder) -> None:
        self.ops, self.window = builder.ops, config.attention_window
        width, score, reach = config.width, config.attention_score, config.attention_reach

        def vector(name: str) -> Weight:
            return builder.weights.take(f"attention.{name}", width, deviation=width**-0.5)

        self.keys = self.queries = None
        if score != "dot":
            self.keys = builder.projection("attention.keys", config.annotation_width, width)
        if score == "concat":
            self.queries = builder.projection("attention.queries", width, width)
        if self.window == "local-p":
            self.position_hidden = builder.projection("attention.guide", width, width)
            self.predict_position = self.ops.position_predictor(vector("position"))
        self.attend = self.ops.attention(
            StepAttentionSpec(
                vector("score") if score == "concat" else None,
                math.inf if self.window == "global" else float(reach),
                (reach / 2) ** -2 if self.window == "local-p" else 0.0,
            )
        )

    def memory(self, annotations: Array) -> Memory:
        return Memory(self.keys(annotations) if self.keys else annotations, annotations)

    def __call__(self, state: Array, source: StepSource) -> tuple[Array, Array]:
        memory, lookup, steps = source
        assert memory
        if self.window == "local-p":
            centres = self.predict_position(
                self.ops.tanh(self.position_hidden(state)), lookup.lengths
            )
        else:  # A window that left the source behind would be empty.
            places = np.minimum(steps, lookup.lengths - 1)
            centres = self.ops.constant(places[:, None].astype(np.float32))
        return self.attend(self.queries(state) if self.queries else state, memory, lookup, centres)


class Decoder:
    def __init__(self, config: RecurrentConfig, builder: RecurrentBuilder) -> None:
        self.config, self.ops = config, builder.ops
        self.attention = SourceAttention(config, builder) if config.attends else None
        width, embedded, readout = config.width, config.embedding_width, config.readout_width
        context = config.context_width
        beside = context if config.maxout else readout if config.input_feeding else 0
        inputs = [embedded + beside] + [width] * (config.decoder_layers - 1)
        self.cells = [
            CELLS[config.cell](builder, f"decoder.{index}", size, width)
            for index, size in enumerate(inputs)
        ]
        if config.maxout:
            self.readout = builder.projection(
                "readout", width + embedded + context, readout, (0, 0)
            )
        elif config.attends or readout != width:
            self.readout = builder.projection("readout", context + width, readout)

    def __call__(self, embedded: Array, state: State, source: StepSource) -> StepResult:
        config, ops, size = self.config, self.ops, self.cells[0].parts
        layers, carried = state[: size * len(self.cells)], state[size * len(self.cells) :]
        beside, weights = carried, None
        if self.attention and config.context == "previous":
            context, weights = self.attention(layers[-size], source)
            beside = [context]

        inputs, state = [embedded, *beside], []
        for index, cell in enumerate(self.cells):
            state += cell(inputs, layers[size * index : size * (index + 1)])
            inputs = [ops.drop(state[-size])]

        if config.maxout:
            output = ops.drop(ops.maxout(self.readout(*inputs, embedded, *beside)))
        elif self.attention:
            context, weights = self.attention(state[-size], source)
            output = ops.drop(ops.tanh(self.readout(context, *inputs)))
        else:
            output = inputs[0] if config.readout_width == config.width else self.readout(*inputs)
        return StepResult(output, state + ([output] if config.input_feeding else carried), weights)


class Recurrent:
    def __init__(self, config: RecurrentConfig, weights: Weights, kernels: Kernels) -> None:
        self.config, self.kernels, self.ops = config, kernels, kernels.recurrence()
        builder = RecurrentBuilder(weights, self.ops)
        width, size = config.embedding_width, config.target_vocab_size
        source, target = embedding_tables(config, weights, width)
        if source:
            embed_words = kernels.embedding(EmbeddingSpec(source, width**0.25, None))
            embed_source = SourceEmbedding(config, weights, kernels, embed_words, width)
            self.encoder, self.bridge = (
                Encoder(config, builder, embed_source),
                Bridge(config, builder),
            )
        self.embed = kernels.embedding(EmbeddingSpec(target, width**0.25, None))
        self.decoder = Decoder(config, builder)
        if untied := config.output_width:
            target = weights.take("output.weight", size, untied, deviation=untied**-0.5)
        self.head = kernels.head(LinearSpec(target))

    def encode(self, sources: Packed) -> tuple[Memory | None, State]:
        """What the decoder can attend to, and its first state for each sentence."""
        if not self.config.has_encoder:
            return None, self.zero_state(len(sources.lengths))
        annotations, finals = self.encoder(sources)
        attention = self.decoder.attention
        memory = attention.memory(annotations) if attention else None
        return memory, self.bridge(finals, len(sources.lengths))

    def zero_state(self, sentences: int) -> State:
        """The decoder's first state in a model without an encoder."""
        widths = self.config.state_widths
        return [self.ops.constant(np.zeros((sentences, width), np.float32)) for width in widths]

    def teacher_force(self, sources: Packed, decoder_inputs: Packed) -> Array:
        """Decoder states [N, D]."""
        return self._force(sources, decoder_inputs)[0]

    def force_with_attention(
        self, sources: Packed, inputs: Packed
    ) -> tuple[Array, Callable[[int], Floats], None]:
        """As in `Transformer`, with one layer, one head and no projected values."""
        states, layout, weights = self._force(sources, inputs)
        by_step, rows = [self.kernels.numpy(each) for each in weights], np.argsort(layout.order)
        steps, tokens = inputs.lengths, sources.lengths

        def attention_of(pair: int) -> Floats:
            seen = [each[rows[pair], : tokens[pair]] for each in by_step[: steps[pair]]]
            return np.stack(seen)[None, None]

        return states, attention_of, None

    def _force(self, sources: Packed, inputs: Packed) -> tuple[Array, TimeMajor, list[Array]]:
        ops, layout, (memory, state) = self.ops, TimeMajor(inputs), self.encode(sources)
        order, tokens = layout.order, _own_tokens(sources)
        embedded = self.embed(inputs.ids[layout.tokens], inputs.positions[layout.tokens])
        state, outputs, weights = [ops.take(part, order) for part in state], [], []
        for number, span in enumerate(layout.spans):
            count = span.stop - span.start
            source = StepSource(
                memory, tokens.only(order[:count]), np.full(count, number, np.int32)
            )
            step = self.decoder(ops.take(embedded, span), unfinished_rows(ops, state, span), source)
            state = step.state
            outputs.append(step.output)
            weights.append(step.weights)
        return ops.take(ops.concatenate(outputs, axis=0), layout.places), layout, weights


def _own_tokens(sources: Packed) -> Lookup:
    """Row s looks at sentence s."""
    table = np.add.outer(sources.offsets[:-1], np.arange(sources.lengths.max(), dtype=np.int32))
    return Lookup(table, np.arange(len(table), dtype=np.int32), sources.lengths)

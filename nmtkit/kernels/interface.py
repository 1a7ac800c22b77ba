"""The operations from which models are written, and which each backend provides.

Axes: N tokens, packed without padding; D features; V vocabulary; S sentences.
Activations are the backend's own arrays, [N, D]. Indices are numpy arrays on the host;
the kernels in `gpu/` also take them as tensors on the device.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.models import Activation

# A torch tensor or a numpy array: models hand these on without looking inside.
Array = Any
Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
# Of pictures. They stay bytes from the disk to the device, and count in steps of this size.
Features = NDArray[np.int8]
FEATURE_STEP = 1 / 64
IGNORED = -1  # A label that adds neither loss nor gradient.


class Weight(NamedTuple):
    """Float values under their name in the checkpoint. Equal names are one parameter."""

    name: str
    values: Floats


class NormSpec(NamedTuple):
    """Layer norm, or RMS norm if there is no bias."""

    gain: Weight
    bias: Weight | None
    epsilon: float


class LinearSpec(NamedTuple):
    """activation(norm(x) @ weight.T * scale + bias).

    A gated layer has twice the outputs: the activated first half multiplies the second.
    """

    weight: Weight
    bias: Weight | None = None
    norm: NormSpec | None = None
    activation: Activation | None = None
    gated: bool = False
    scale: float = 1.0
    # Hints for quantization: what the inputs have just been through.
    after_relu: bool = False
    after_norm: NormSpec | None = None  # Of a head only.


class EmbeddingSpec(NamedTuple):
    """table[ids] * scale + sinusoids[positions]."""

    table: Weight
    scale: float
    sinusoids: Floats | None


class RelativeBias(NamedTuple):
    """A key `d` places after the query scores table[buckets[reach + clip(d, ±reach)], head]."""

    table: Weight
    buckets: Ints

    @property
    def reach(self) -> int:
        return len(self.buckets) // 2


class AttentionSpec(NamedTuple):
    heads: int
    scale: float
    causal: bool = False
    relative: RelativeBias | None = None


class StepAttentionSpec(NamedTuple):
    """A recurrent step's attention. A key scores vector · tanh(query + key), or else query · key.

    Softmax runs over the tokens within `reach` of a centre. The weight of a token `d` places from
    the centre is then multiplied by exp(-d² * precision / 2).
    """

    vector: Weight | None
    reach: float
    precision: float


class Memory(NamedTuple):
    """What a recurrent decoder attends to, a row for each source token."""

    keys: Array
    values: Array


class Packed(NamedTuple):
    """Sentences laid end to end: sentence s is ids[offsets[s]:offsets[s + 1]]."""

    ids: Ints
    offsets: Ints
    # Of a source with a picture: a row for each token, which is zero unless it stands for a cell.
    features: Features | None = None

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> Self:
        offsets = np.cumsum([0, *map(len, sentences)], dtype=np.int32)
        return cls(np.fromiter(chain.from_iterable(sentences), np.int32, offsets[-1]), offsets)

    def after(self, prefixes: Sequence[Sequence[int]]) -> "Packed":
        """With a prefix before each sentence."""
        before = Packed.of(prefixes)
        ids = np.insert(self.ids, self.offsets[:-1].repeat(before.lengths), before.ids)
        return Packed(ids, self.offsets + before.offsets)

    def with_cells(self, pictures: Features) -> "Packed":
        """With the features [S, cells, D] of each sentence's first tokens."""
        features = np.zeros((len(self.ids), pictures.shape[2]), np.int8)
        features[self.positions < pictures.shape[1]] = pictures.reshape(-1, pictures.shape[2])
        return self._replace(features=features)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def positions(self) -> Ints:
        starts = np.repeat(self.offsets[:-1], self.lengths)
        return np.arange(len(self.ids), dtype=np.int32) - starts


class Lookup(NamedTuple):
    """Query n attends to the cache entries table[rows[n], :lengths[n]], and stands at the last."""

    table: Ints
    rows: Ints
    lengths: Ints

    def only(self, queries: NDArray[Any]) -> "Lookup":
        return Lookup(self.table, self.rows[queries], self.lengths[queries])


class Choices(NamedTuple):
    """The tokens with which each of N hypotheses may go on."""

    classes: Ints  # [V] each token's class
    allowed: NDArray[np.bool_]  # [N, classes]
    banned: Ints  # [N, any] further tokens to refuse, padded with -1
    asked: Ints  # [N, A] tokens to score whatever the rules say, padded with -1
    margins: Floats  # [N] tokens this far behind the best may be left out


Embedding = Callable[[Ints, Ints], Array]  # ids, positions
Norm = Callable[[Array], Array]
Projection = Callable[..., Array]
PositionPredictor = Callable[[Array, Ints], Array]  # x, lengths
# Its inputs are queries, the source, each query's tokens there, and the centres of their windows.
StepAttention = Callable[[Array, Memory, Lookup, Array], tuple[Array, Array]]


class Linear(Protocol):
    def __call__(self, x: Array, residual: Array | None = None) -> Array:
        """Project `x` and add `residual`, which may be overwritten with the result."""


class Attention(Protocol):
    """Keys and values come side by side, as [N, 2 D]."""

    def __call__(
        self, queries: Array, keys_values: Array, query_offsets: Ints, key_offsets: Ints
    ) -> Array:
        """Attend within packed sentences."""

    def cached(self, queries: Array, cache: Array, lookup: Lookup) -> Array:
        """Attend to entries of a cache."""


class Head(Protocol):
    """The output layer. Log-probabilities are normalized over the whole vocabulary."""

    def log_probs(self, states: Array) -> Floats:
        """[N, V]."""

    def top_k(self, states: Array, k: int, choices: Choices) -> tuple[Floats, Ints]:
        """Log-probabilities and tokens, [N, k + A]: the best allowed, falling, then those asked.

        A place with no token holds -inf.
        """


class Recurrence(Protocol):
    """The operations of recurrent models. Gates lie side by side, before their sigmoid or tanh."""

    def projection(self, weight: Weight, bias: Weight) -> Projection:
        """`weight` is [blocks, outputs, inputs]. Inputs lie side by side, and so do results."""

    def position_predictor(self, vector: Weight) -> PositionPredictor:
        """Luong's lengths * sigmoid(vector · x), [N, 1]."""

    def attention(self, spec: StepAttentionSpec) -> StepAttention:
        """Gives the contexts, and the weights [N, longest source], which take no gradient."""

    def constant(self, values: Floats) -> Array: ...

    def table(self, entries: int, width: int) -> Array:
        """Uninitialized room, which `put` fills and `take` reads."""

    def put(self, table: Array, entries: Ints, x: Array) -> None: ...

    def take(self, x: Array, rows: Ints | slice) -> Array:
        """In training, no row may be named twice."""

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array: ...

    def drop(self, x: Array) -> Array: ...

    def tanh(self, x: Array) -> Array: ...

    def maxout(self, x: Array) -> Array:
        """The larger of the two halves, feature by feature."""

    def gru_reset(self, gates: Array, previous: Array) -> Array:
        """A GRU's r * previous. Its gates are r and z."""

    def gru_update(self, gates: Array, previous: Array, candidate: Array) -> Array:
        """A GRU's z * previous + (1 - z) * tanh(candidate)."""

    def lstm_cell(self, gates: Array, cell: Array) -> tuple[Array, Array]:
        """An LSTM's o * tanh(c) and c, which is f * cell + i * g. Its gates are i, f, g and o."""


class Kernels(Protocol):
    """Builds a model's layers from their float weights."""

    def embedding(self, spec: EmbeddingSpec) -> Embedding: ...

    def norm(self, spec: NormSpec) -> Norm: ...

    def linear(self, spec: LinearSpec) -> Linear: ...

    def attention(self, spec: AttentionSpec) -> Attention: ...

    def head(self, spec: LinearSpec) -> Head: ...

    def recurrence(self) -> Recurrence: ...

    def features(self, rows: Features) -> Array:
        """An input for a linear layer. It takes no gradient."""

    def split(self, x: Array, width: int) -> tuple[Array, Array]:
        """The first `width` features, and the rest."""

    def numpy(self, x: Array) -> Floats: ...

    def cache(self, entries: int, width: int) -> Array:
        """Uninitialized room for the keys and values of `entries` tokens."""

    def store(self, cache: Array, entries: Ints, keys_values: Array) -> None: ...

"""The kernel interface for training on a CPU. Each layer leaves its backward pass on a tape."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig, RecurrentConfig
from nmtkit.kernels.cpu.simd import LANES
from nmtkit.kernels.fused import rows
from nmtkit.kernels.fused.attention import Layout, attend, attend_backward
from nmtkit.kernels.fused.loss import differentiate
from nmtkit.kernels.fused.storage import (
    Matrix,
    as_array,
    as_tensor,
    empty,
    multiply,
)
from nmtkit.kernels.interface import (
    FEATURE_STEP,
    AttentionSpec,
    EmbeddingSpec,
    Features,
    Floats,
    Ints,
    LinearSpec,
    NormSpec,
    Weight,
)
from nmtkit.kernels.reference import TorchAttention
from nmtkit.kernels.trainable import AutogradKernels, Objective, Parameter

if TYPE_CHECKING:
    from nmtkit.kernels.recurrent.taped import TapedRecurrence

_LOGIT_ROWS = 256  # Enough for full speed in the products, and few enough to stay in the cache.


class Arrays(NamedTuple):
    """A `Parameter` as numba takes it."""

    master: Floats
    working: Matrix
    gradient: Floats


class Hidden:
    """An activation in the type of products. Its one reader fills or sets the gradient."""

    def __init__(self, values: Matrix) -> None:
        self.values = values

    @cached_property
    def gradient(self) -> Matrix:
        return as_array(torch.empty_like(as_tensor(self.values)))


class Constant(Hidden):
    """An input that takes no gradient."""


class Part(NamedTuple):
    """Some columns of an activation."""

    whole: Hidden
    columns: slice

    @property
    def values(self) -> Matrix:
        return self.whole.values[:, self.columns]

    @property
    def gradient(self) -> Matrix:
        return self.whole.gradient[:, self.columns]


class Stream:
    """An activation in float32. Each of its readers adds to the gradient."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self._gradient: Floats | None = None

    @property
    def gradient(self) -> Floats:
        # Asked for at every step of a recurrent model. With cached_property or torch.zeros,
        # workers would queue for a lock each time.
        if self._gradient is None:
            self._gradient = rows.zeros(*self.values.shape)
        return self._gradient


class FusedKernels:
    """The kernels that teacher forcing uses, for the models that `covers` accepts."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters
        self.dtype = next(iter(parameters.values())).working.dtype
        self.tape: list[Callable[[], None]] = []
        self.passes_begun = 0

    @staticmethod
    def covers(config: ModelConfig) -> bool:
        if config.target_vocab_size < LANES or (config.picture_width or 0) % LANES:
            return False
        if isinstance(config, RecurrentConfig):
            return all(width % (4 * LANES) == 0 for width in config.widths)
        sizes = config.width, config.feed_forward_width, config.attention_width // config.heads
        return (
            (config.norm, config.activation, config.positions) == ("layer", "relu", "sinusoidal")
            and config.biases
            and config.lead_in_id is None
            and not (config.gated or config.output_bias or config.scale_output)
            and all(size % LANES == 0 for size in sizes)
        )

    def arrays(self, weight: Weight | None) -> Arrays:
        assert weight, "Only models with biases are covered."
        return Arrays(*map(as_array, self._parameters[weight.name]))

    def embedding(self, spec: EmbeddingSpec) -> "FusedEmbedding":
        return FusedEmbedding(self, spec)

    def norm(self, spec: NormSpec) -> "FusedNorm":
        return FusedNorm(self, spec)

    def linear(self, spec: LinearSpec) -> "FusedLinear":
        return FusedLinear(self, spec)

    def attention(self, spec: AttentionSpec) -> "FusedAttention":
        return FusedAttention(self, spec)

    def head(self, spec: LinearSpec) -> None:
        self._output = self.arrays(spec.weight)

    def recurrence(self) -> "TapedRecurrence":
        from nmtkit.kernels.recurrent.taped import TapedRecurrence

        return TapedRecurrence(self)

    def features(self, rows: Features) -> Constant:
        return Constant(as_array(torch.from_numpy(rows).to(self.dtype).mul_(FEATURE_STEP)))

    def split(self, x: Hidden, width: int) -> tuple[Part, Part]:
        return Part(x, slice(width)), Part(x, slice(width, None))

    def begin(self, dropout: float, seed: int) -> None:
        self._rate, self._random = float(dropout), np.random.default_rng(seed)
        self.tape.clear()
        self.passes_begun += 1

    def dropout(self) -> rows.Dropout:
        return rows.Dropout(self._rate, int(self._random.integers(2**31)))

    def narrow(self, x: Stream) -> Hidden:
        y = Hidden(empty(x.values.shape, self.dtype))
        rows.copy(x.values, y.values, 0)
        self.tape.append(lambda: rows.add(y.gradient, x.gradient))
        return y

    def loss(self, states: Stream, labels: Ints, objective: Objective | None) -> float:
        x, table = self.narrow(states), as_tensor(self._output.working)
        inputs = as_tensor(x.values).unflatten(0, (-1, len(labels)))  # [passes, N, D]
        d_inputs, d_table = torch.empty_like(inputs), torch.empty_like(table)
        powers = empty((len(inputs), len(table) + -len(table) % LANES), torch.float32)
        total, step = 0.0, _LOGIT_ROWS // len(inputs)
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            some = inputs[:, span].flatten(0, 1)
            logits = some @ table.T
            by_pass = as_array(logits).reshape(len(inputs), -1, len(table))
            total += differentiate(by_pass, labels[span], *objective or Objective(), powers)
            if objective:
                d_inputs[:, span] = (logits @ table).unflatten(0, (len(inputs), -1))
                d_table.addmm_(logits.T, some, beta=int(start > 0))
        if objective:
            rows.add(as_array(d_table), self._output.gradient)
            x.gradient = as_array(d_inputs.flatten(0, 1))
            while self.tape:
                self.tape.pop()()
        return total


class FusedEmbedding:
    def __init__(self, kernels: FusedKernels, spec: EmbeddingSpec) -> None:
        self.kernels, self.table = kernels, kernels.arrays(spec.table)
        self.scale, self.sinusoids = spec.scale, spec.sinusoids

    def __call__(self, ids: Ints, positions: Ints) -> Stream:
        x = Stream(empty((len(ids), self.table.master.shape[1]), torch.float32))
        if self.sinusoids is None:
            x.values[:] = 0
        else:
            self.sinusoids.take(positions, axis=0, out=x.values, mode="clip")
        lookup = ids, self.scale, self.kernels.dropout()
        rows.embed(self.table.master, *lookup, x.values)
        self.kernels.tape.append(
            lambda: rows.embed_backward(self.table.gradient, *lookup, x.gradient)
        )
        return x


class FusedNorm:
    def __init__(self, kernels: FusedKernels, spec: NormSpec) -> None:
        self.kernels, self.epsilon = kernels, spec.epsilon
        self.gain, self.bias = kernels.arrays(spec.gain), kernels.arrays(spec.bias)

    def __call__(self, x: Stream) -> Stream:
        y = Stream(empty(x.values.shape, torch.float32))
        self._normalize(x, y)
        return y

    def narrow(self, x: Stream) -> Hidden:
        y = Hidden(empty(x.values.shape, self.kernels.dtype))
        self._normalize(x, y)
        return y

    def _normalize(self, x: Stream, y: Stream | Hidden) -> None:
        gain, bias = self.gain, self.bias
        units = empty(x.values.shape, self.kernels.dtype)
        factors = rows.normalize(x.values, gain.master, bias.master, self.epsilon, units, y.values)
        self.kernels.tape.append(
            lambda: rows.normalize_backward(
                y.gradient, units, factors, gain.master, gain.gradient, bias.gradient, x.gradient
            )
        )


class FusedLinear:
    def __init__(self, kernels: FusedKernels, spec: LinearSpec) -> None:
        self.kernels, self.rectify = kernels, spec.activation == "relu"
        self.weight, self.bias = kernels.arrays(spec.weight), kernels.arrays(spec.bias)
        self.narrow = kernels.norm(spec.norm).narrow if spec.norm else kernels.narrow

    def __call__(self, x: Stream | Hidden, residual: Stream | None = None) -> Stream | Hidden:
        y = self._project(self.narrow(x) if isinstance(x, Stream) else x)
        return self._join(y, residual) if residual else self._activate(y)

    def _project(self, x: Hidden) -> Hidden:
        y = Hidden(multiply(x.values, self.weight.working.T))

        def backward() -> None:
            rows.add(multiply(y.gradient.T, x.values), self.weight.gradient)
            if not isinstance(x, Constant):
                x.gradient = multiply(y.gradient, self.weight.working)

        self.kernels.tape.append(backward)
        return y

    def _activate(self, y: Hidden) -> Hidden:
        rows.activate(y.values, self.bias.master, self.rectify)
        self.kernels.tape.append(
            lambda: rows.activate_backward(y.gradient, y.values, self.bias.gradient, self.rectify)
        )
        return y

    def _join(self, y: Hidden, stream: Stream) -> Stream:
        """The stream changes in place: its gradient passes through a sum unchanged."""
        dropout = self.kernels.dropout()
        rows.join(y.values, self.bias.master, dropout, stream.values)
        y.gradient = y.values  # They are spent, so their room is free.
        self.kernels.tape.append(
            lambda: rows.join_backward(y.gradient, self.bias.gradient, dropout, stream.gradient)
        )
        return stream


class FusedAttention:
    def __init__(self, kernels: FusedKernels, spec: AttentionSpec) -> None:
        self.kernels, self.spec = kernels, spec

    def __call__(
        self,
        queries: Hidden | Part,
        keys_values: Hidden | Part,
        query_offsets: Ints,
        key_offsets: Ints,
    ) -> Hidden:
        spec = self.spec
        layout = Layout(query_offsets, key_offsets, spec.heads, spec.scale, spec.causal)
        operands = queries.values, keys_values.values, layout
        contexts = Hidden(empty(queries.values.shape, self.kernels.dtype))
        attend(*operands, contexts.values)
        self.kernels.tape.append(
            lambda: attend_backward(
                *operands, contexts.gradient, queries.gradient, keys_values.gradient
            )
        )
        return contexts


class HybridKernels(AutogradKernels):
    """For the models that `FusedKernels` does not cover, such as the published ones.

    It is autograd, less its two slowest parts on a CPU: the loss, and flash attention's backward.
    """

    def attention(self, spec: AttentionSpec) -> TorchAttention:
        return _PlainAttention(self, spec)

    def _span_loss(self, states: Tensor, labels: Tensor, objective: Objective | None) -> Tensor:
        if (size := len(self._head.weight)) < LANES:
            return super()._span_loss(states, labels, objective)
        logits = self._head(states)
        gradient = logits.data  # The product's backward pass does not read its result.
        powers = empty((len(logits), size + -size % LANES), torch.float32)
        wanted = labels.int().numpy()
        loss = differentiate(as_array(gradient), wanted, *objective or Objective(), powers)
        if objective:
            logits.backward(gradient)
        return torch.tensor(loss)


class _PlainAttention(TorchAttention):
    def _attend(self, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
        keys, values = keys_values.chunk(2, dim=1)
        scores = torch.add(bias.float(), queries @ keys.mT, alpha=self.spec.scale)
        contexts = scores.softmax(-1).to(values.dtype) @ values
        return contexts.transpose(1, 2).flatten(2).flatten(0, 1)

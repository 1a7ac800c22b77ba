"""The kernel interface for training on a CPU. Each layer leaves its backward pass on a tape."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig, RecurrentConfig
from nmtkit.kernels.cpu.simd import LANES
from nmtkit.kernels.fused import rows
from nmtkit.kernels.fused.attention import AttentionLayout, attend, attend_backward
from nmtkit.kernels.fused.matrices import as_array, as_tensor, empty, multiply
from nmtkit.kernels.fused.recurrent import FusedRecurrence
from nmtkit.kernels.fused.tape import Constant, Hidden, Stream, Tape, View
from nmtkit.kernels.interface import (
    FEATURE_STEP,
    AttentionSpec,
    EmbeddingSpec,
    Features,
    Ints,
    LinearSpec,
    NormSpec,
)
from nmtkit.kernels.reference import TorchAttention
from nmtkit.kernels.trainable import AutogradKernels, Objective, Parameter

_LOGIT_ROWS = 256  # Enough for full speed in the products, and few enough to stay in the cache.


class FusedKernels:
    """The kernels that teacher forcing uses, for the models that `covers` accepts."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.tape = tape = Tape(parameters)
        self.begin = tape.begin
        self.embedding = partial(FusedEmbedding, tape)
        self.norm = partial(FusedNorm, tape)
        self.linear = partial(FusedLinear, tape)
        self.attention = partial(FusedAttention, tape)
        self.recurrence = partial(FusedRecurrence, tape)

    @staticmethod
    def covers(config: ModelConfig) -> bool:
        if config.target_vocab_size < LANES or (config.picture_width or 0) % LANES:
            return False
        if isinstance(config, RecurrentConfig):
            return all(width % (4 * LANES) == 0 for width in config.widths)
        sizes = config.width, config.feed_forward_width, config.attention_width // config.heads
        lacks = config.activation == "exact-gelu" or (config.gated and config.activation == "relu")
        return not lacks and config.lead_in_id is None and all(size % LANES == 0 for size in sizes)

    def head(self, spec: LinearSpec) -> None:
        self._output, self._scale = self.tape.parameter(spec.weight), spec.scale
        self._output_bias = spec.bias and self.tape.parameter(spec.bias)

    def features(self, rows: Features) -> Constant:
        return Constant(as_array(torch.from_numpy(rows).to(self.tape.dtype).mul_(FEATURE_STEP)))

    def split(self, x: Hidden, width: int) -> tuple[View, View]:
        return View(x, np.s_[:, :width]), View(x, np.s_[:, width:])

    def loss(self, states: Stream, labels: Ints, objective: Objective | None) -> float:
        x, table = _cast(self.tape, states), as_tensor(self._output.working)
        inputs = as_tensor(x.values).unflatten(0, (-1, len(labels)))  # [passes, N, D]
        d_inputs, d_table = torch.empty_like(inputs), torch.empty_like(table)
        if self._scale != 1:
            inputs *= self._scale
        total, step = 0.0, _LOGIT_ROWS // len(inputs)
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            some = inputs[:, span].flatten(0, 1)
            logits = some @ table.T
            if bias := self._output_bias:
                logits += as_tensor(bias.working)
            by_pass = as_array(logits).reshape(len(inputs), -1, len(table))
            total += rows.cross_entropy(by_pass, labels[span], *objective or Objective())
            if objective:
                d_inputs[:, span] = (logits @ table).unflatten(0, (len(inputs), -1))
                d_table.addmm_(logits.T, some, beta=int(start > 0))
                if bias:
                    as_tensor(bias.gradient).add_(logits.sum(0, dtype=torch.float32))
        if objective:
            rows.add(as_array(d_table), self._output.gradient)
            if self._scale != 1:
                d_inputs *= self._scale
            x.gradient = as_array(d_inputs.flatten(0, 1))
            self.tape.backward()
        return total


def _cast(tape: Tape, x: Stream) -> Hidden:
    y = Hidden(empty(x.values.shape, tape.dtype))
    rows.copy(x.values, y.values, 0)
    tape.record(lambda: rows.add(y.gradient, x.gradient))
    return y


class FusedEmbedding:
    def __init__(self, tape: Tape, spec: EmbeddingSpec) -> None:
        self.tape, self.table = tape, tape.parameter(spec.table)
        self.scale, self.sinusoids = spec.scale, spec.sinusoids

    def __call__(self, ids: Ints, positions: Ints) -> Stream:
        x = Stream(empty((len(ids), self.table.master.shape[1]), torch.float32))
        if self.sinusoids is None:
            x.values[:] = 0
        else:
            self.sinusoids.take(positions, axis=0, out=x.values, mode="clip")
        lookup = ids, self.scale, self.tape.dropout()
        rows.embed(self.table.master, *lookup, x.values)
        self.tape.record(lambda: rows.embed_backward(self.table.gradient, *lookup, x.gradient))
        return x


class FusedNorm:
    def __init__(self, tape: Tape, spec: NormSpec) -> None:
        self.tape, self.epsilon, self.centres = tape, spec.epsilon, spec.bias is not None
        self.gain = tape.parameter(spec.gain)
        self.bias = tape.bias(spec.bias, len(self.gain.master))

    def __call__(self, x: Stream) -> Stream:
        return self._normalize(x, Stream(empty(x.values.shape, torch.float32)))

    def for_product(self, x: Stream) -> Hidden:
        return self._normalize(x, Hidden(empty(x.values.shape, self.tape.dtype)))

    def _normalize[Output: (Stream, Hidden)](self, x: Stream, y: Output) -> Output:
        gain, bias = self.gain, self.bias
        units = empty(x.values.shape, self.tape.dtype)
        factors = rows.normalize(
            x.values, gain.master, bias.master, self.epsilon, self.centres, units, y.values
        )
        self.tape.record(
            lambda: rows.normalize_backward(
                y.gradient,
                units,
                factors,
                self.centres,
                gain.master,
                gain.gradient,
                bias.gradient,
                x.gradient,
            )
        )
        return y


class FusedLinear:
    def __init__(self, tape: Tape, spec: LinearSpec) -> None:
        self.tape, self.activation, self.gated = tape, spec.activation, spec.gated
        self.weight = tape.parameter(spec.weight)
        self.bias = tape.bias(spec.bias, len(self.weight.master))
        self.cast = FusedNorm(tape, spec.norm).for_product if spec.norm else partial(_cast, tape)

    def __call__(self, x: Stream | Hidden, residual: Stream | None = None) -> Stream | Hidden:
        y = self._project(self.cast(x) if isinstance(x, Stream) else x)
        return self._add_residual(y, residual) if residual else self._activate(y)

    def _project(self, x: Hidden) -> Hidden:
        y = Hidden(multiply(x.values, self.weight.working.T))

        def backward() -> None:
            rows.add(multiply(y.gradient.T, x.values), self.weight.gradient)
            if not isinstance(x, Constant):
                x.gradient = multiply(y.gradient, self.weight.working)

        self.tape.record(backward)
        return y

    def _activate(self, y: Hidden) -> Hidden:
        relu = self.activation == "relu"
        rows.activate(y.values, self.bias.master, relu)
        self.tape.record(
            lambda: rows.activate_backward(y.gradient, y.values, self.bias.gradient, relu)
        )
        return self._activate_smoothly(y) if self.activation and not relu else y

    def _activate_smoothly(self, x: Hidden) -> Hidden:
        (count, width), gelu = x.values.shape, self.activation == "gelu"
        y = Hidden(empty((count, width // 2 if self.gated else width), self.tape.dtype))
        rows.activate_smoothly(x.values, gelu, y.values)
        self.tape.record(
            lambda: rows.activate_smoothly_backward(y.gradient, x.values, gelu, x.gradient)
        )
        return y

    def _add_residual(self, y: Hidden, stream: Stream) -> Stream:
        """The stream changes in place: its gradient passes through a sum unchanged."""
        dropout = self.tape.dropout()
        rows.add_residual(y.values, self.bias.master, dropout, stream.values)
        y.gradient = y.values  # They are spent, so their room is free.
        self.tape.record(
            lambda: rows.add_residual_backward(
                y.gradient, self.bias.gradient, dropout, stream.gradient
            )
        )
        return stream


class FusedAttention:
    def __init__(self, tape: Tape, spec: AttentionSpec) -> None:
        self.tape, self.spec = tape, spec
        self.table = spec.relative and tape.parameter(spec.relative.table)

    def __call__(
        self,
        queries: Hidden | View,
        keys_values: Hidden | View,
        query_offsets: Ints,
        key_offsets: Ints,
    ) -> Hidden:
        spec, table = self.spec, self.table
        biases = np.empty((spec.heads, 0), np.float32)
        if spec.relative and table:
            span, reach = np.diff(key_offsets).max() + LANES, spec.relative.reach
            buckets = spec.relative.buckets[reach - np.arange(-span, span).clip(-reach, reach)]
            biases = np.ascontiguousarray(table.master[buckets].T)
        layout = AttentionLayout(
            query_offsets, key_offsets, spec.heads, spec.scale, spec.causal, biases
        )
        operands = queries.values, keys_values.values, layout
        contexts = Hidden(empty(queries.values.shape, self.tape.dtype))
        attend(*operands, contexts.values)

        def backward() -> None:
            gradients = contexts.gradient, queries.gradient, keys_values.gradient
            attend_backward(*operands, *gradients, d_biases := np.zeros_like(biases))
            if table:
                np.add.at(table.gradient, buckets, d_biases.T)

        self.tape.record(backward)
        return contexts


class HybridKernels(AutogradKernels):
    """For the models that `FusedKernels` does not cover, such as NLLB.

    It is autograd, less its two slowest parts on a CPU: the loss, and flash attention's backward.
    """

    def attention(self, spec: AttentionSpec) -> TorchAttention:
        return _PlainAttention(self, spec)

    def _span_loss(self, states: Tensor, labels: Tensor, objective: Objective | None) -> Tensor:
        if len(self._head.weight) < LANES:
            return super()._span_loss(states, labels, objective)
        logits = self._head(states)
        gradient = logits.data  # The product's backward pass does not read its result.
        wanted = labels.int().numpy()
        loss = rows.cross_entropy(as_array(gradient), wanted, *objective or Objective())
        if objective:
            logits.backward(gradient)
        return torch.tensor(loss)


class _PlainAttention(TorchAttention):
    def _attend(self, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
        keys, values = keys_values.chunk(2, dim=1)
        scores = torch.add(bias.float(), queries @ keys.mT, alpha=self.spec.scale)
        contexts = scores.softmax(-1).to(values.dtype) @ values
        return contexts.transpose(1, 2).flatten(2).flatten(0, 1)

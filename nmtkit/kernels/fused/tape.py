"""Activations with their gradients, and the tape on which a forward pass records its backward."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from nmtkit.kernels.fused import rows
from nmtkit.kernels.fused.matrices import Matrix, as_array, as_tensor
from nmtkit.kernels.interface import Floats, Weight
from nmtkit.kernels.trainable import Parameter


class ParameterArrays(NamedTuple):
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


class Stream:
    """An activation in float32, such as the residual stream. Its readers add to the gradient."""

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


class View:
    """Some rows or columns of an activation, which share its gradient."""

    def __init__(self, whole: "Hidden | Stream | View", index: Any) -> None:
        self.whole, self.index = whole, index
        self.values: Matrix = whole.values[index]

    @property
    def gradient(self) -> Matrix:
        return self.whole.gradient[self.index]


class Tape:
    """The parameters, and the dropout masks and backward steps of the current pass."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters
        self._steps: list[Callable[[], None]] = []
        self.record = self._steps.append
        self.dtype = next(iter(parameters.values())).working.dtype
        self.passes_begun = 0

    def parameter(self, weight: Weight) -> ParameterArrays:
        return ParameterArrays(*map(as_array, self._parameters[weight.name]))

    def bias(self, weight: Weight | None, size: int) -> ParameterArrays:
        """One that the model lacks is `size` zeros, whose gradient is never read."""
        if weight is None:
            return ParameterArrays(*np.zeros((3, size), np.float32))
        return self.parameter(weight)

    def begin(self, dropout: float, seed: int) -> None:
        self._rate, self._random = float(dropout), np.random.default_rng(seed)
        self._steps.clear()
        self.passes_begun += 1

    def dropout(self) -> rows.DropoutMask:
        return rows.DropoutMask(self._rate, int(self._random.integers(2**31)))

    def backward(self) -> None:
        while self._steps:
            self._steps.pop()()

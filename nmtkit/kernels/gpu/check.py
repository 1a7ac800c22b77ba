"""Each part of the tuned GPU path against plain torch. `kernels.fallback` runs this as a program.

Arguments: a device, a precision and the parts. It prints each part that passes, and ends at the
first that does not, with the reason on stderr.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from nmtkit.kernels import fallback
from nmtkit.kernels.cuda import Graphs
from nmtkit.kernels.gpu.layers import GpuTrainingKernels
from nmtkit.kernels.interface import (
    IGNORED,
    AttentionSpec,
    Choices,
    LinearSpec,
    Lookup,
    NormSpec,
    RelativeBias,
    Weight,
)
from nmtkit.kernels.reference import DTYPES
from nmtkit.kernels.trainable import AutogradKernels, Objective, Parameter

# Of the difference's length, as a share of the result's. Rounding gives under a third of these.
TOLERANCES = {"bf16": 3e-2, "fp16": 5e-3, "fp32": 1e-3}
WIDTH, HEADS, RATE = 512, 8, 0.25
SENTENCE_LENGTHS, VOCABULARY = [3, 41, 1, 22], 2000

Operation = Callable[[], list[Tensor]]


class Operations:
    """A method for each kernel. It prepares random inputs, and returns the work to do on them."""

    def __init__(
        self,
        kind: type[AutogradKernels],
        device: str,
        precision: str,
        lengths: list[int],
        size: int,
    ) -> None:
        self._device, self._dtype = device, DTYPES[precision]
        self._random, self._size = torch.Generator(device).manual_seed(1), size
        self._lengths, self._count = np.array(lengths, np.int32), sum(lengths)
        self._offsets = np.cumsum([0, *lengths], dtype=np.int32)
        shapes = {"gain": [WIDTH], "bias": [WIDTH], "near": [3, HEADS], "table": [size, WIDTH]}
        values = {name: self._normal(*shape).detach() for name, shape in shapes.items()}
        self._parameters = {
            name: Parameter(each, each, torch.zeros_like(each, dtype=torch.float32))
            for name, each in values.items()
        }
        self._weights = {name: Weight(name, np.empty(0, np.float32)) for name in shapes}
        self.kernels = kind(self._parameters)
        self._head = self.kernels.head(LinearSpec(self._weights["table"], scale=WIDTH**-0.5))

    def norm(self) -> Operation:
        norm = self.kernels.norm(NormSpec(self._weights["gain"], self._weights["bias"], 1e-5))
        x = self._normal(self._count, WIDTH, dtype=torch.float32)
        return self._with_gradients(lambda: norm(x), x, norm.gain, norm.bias)

    def dropout(self) -> Operation:
        """The masks differ from torch's, so the results are what any right mask gives."""
        x = torch.ones(self._count, WIDTH, dtype=self._dtype, device=self._device)
        residual = self._normal(self._count, WIDTH, dtype=torch.float32)
        self.kernels.begin(RATE, 1)

        def work() -> list[Tensor]:
            y = self.kernels.drop(x.requires_grad_(), residual)
            [gradient] = torch.autograd.grad(y, x, torch.ones_like(y))
            return [y - gradient, gradient.max(), (gradient.float().mean() - 1).abs() < 0.02]

        return work

    def attention(self, relative: bool = True) -> Operation:
        attention = self.kernels.attention(self._attention_spec(relative))
        x, offsets = self._normal(self._count, 3 * WIDTH), self._offsets
        return self._with_gradients(
            lambda: attention(*self.kernels.split(x, WIDTH), offsets, offsets), x
        )

    def cached_attention(self, relative: bool = True) -> Operation:
        """Four hypotheses read each sentence."""
        attention = self.kernels.attention(self._attention_spec(relative))
        table = np.add.outer(self._offsets[:-1], np.arange(self._lengths.max(), dtype=np.int32))
        rows = np.arange(len(table), dtype=np.int32).repeat(4)
        inputs = self._normal(len(rows), WIDTH), self._normal(self._count, 2 * WIDTH)
        lookup = Lookup(table, rows, self._lengths[rows])
        return torch.no_grad()(lambda: [attention.cached(*inputs, lookup)])

    def top_k(self) -> Operation:
        count, random = 4 * len(self._lengths), np.random.default_rng(1)
        states = self._normal(count, WIDTH)
        logits = self._head(states).detach()
        tokens = logits.argmax(1, keepdim=True).numpy(force=True)  # So that banning them matters.
        classes, allowed = random.integers(3, size=self._size), np.eye(3)[tokens[:, 0] % 3] == 0
        rules: Any = np.int32(classes), allowed, np.int32(tokens), np.int32(tokens), None

        @torch.no_grad()
        def work() -> list[Tensor]:
            scores, best = self._head.candidates(states, 5, Choices(*rules))
            return [scores.exp(), logits.gather(1, best.long())]

        return work

    def loss(self, agreement: float = 2.0) -> Operation:
        objective = Objective(0.1, agreement)
        states = self._normal(objective.passes * self._count, WIDTH, dtype=torch.float32)
        labels = np.random.default_rng(1).integers(self._size, size=self._count, dtype=np.int32)
        labels[::8] = IGNORED

        def work() -> list[Any]:
            loss = self.kernels.loss(states * 1, labels, objective)
            return [loss, states.grad, self._parameters["table"].gradient]

        return work

    def graphs(self, replays: bool) -> list[Tensor]:
        """With a product and a kernel, forward and backward, on new inputs each time."""
        norm = self.kernels.norm(NormSpec(self._weights["gain"], None, 1e-5))

        def work(x: Tensor) -> Tensor:
            with torch.autograd.set_multithreading_enabled(False):
                logits = self._head(norm(leaf := x.detach().requires_grad_()))
                return torch.autograd.grad(logits, leaf, logits.detach())[0]

        inputs = np.random.default_rng(1).standard_normal((4, self._count, WIDTH), np.float32)
        if replays:
            return list(map(partial(Graphs(self.kernels.device).run, None, work), inputs))
        return [work(self.kernels.tensor(x)) for x in inputs]

    def _normal(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        values = torch.randn(shape, generator=self._random, device=self._device)
        return values.to(dtype or self._dtype).requires_grad_()

    def _attention_spec(self, relative: bool) -> AttentionSpec:
        bias = RelativeBias(self._weights["near"], np.arange(3, dtype=np.int32))
        return AttentionSpec(HEADS, 1 / 8, True, bias if relative else None)

    def _with_gradients(self, forward: Callable[[], Tensor], *leaves: Any) -> Operation:
        pull = self._normal(self._count, WIDTH).detach()

        def work() -> list[Tensor]:
            y = forward().to(self._dtype)
            return [y, *torch.autograd.grad(y, leaves, pull)]

        return work


def fault_of(part: str, device: str, precision: str) -> str | None:
    tuned, plain = (
        Operations(kind, device, precision, SENTENCE_LENGTHS, VOCABULARY)
        for kind in (GpuTrainingKernels, AutogradKernels)
    )
    try:
        if part == "graphs":
            found, wanted = tuned.graphs(replays=True), plain.graphs(replays=False)
        else:
            found, wanted = getattr(tuned, part)()(), getattr(plain, part)()()
        errors = [
            float(
                (own.detach().double() - other.detach().double()).norm()
                / other.detach().double().norm()
            )
            for own, other in zip(found, wanted, strict=True)
        ]
    except Exception as error:
        return fallback.failures.get(part) or fallback.summary_of(error)
    if wrong := [error for error in errors if not error <= TOLERANCES[precision]]:
        return f"its results differ from torch's by {wrong[0]:.1%}"
    return fallback.failures.get(part)


def main(device: str, precision: str, *parts: str) -> None:
    torch.set_float32_matmul_precision("highest")  # NVIDIA's containers turn TF32 on.
    try:
        if device != "cpu":  # On a CPU, Triton's interpreter rehearses the check.
            torch.cuda.set_device(torch.empty(1, device=device).device)
            triton.runtime.driver.active.get_current_target()  # Compiles its bridge to the driver.
    except Exception as error:
        _fail(fallback.summary_of(error))
    print(fallback.READY, flush=True)
    for part in parts:
        if fault := fault_of(part, device, precision):
            _fail(fault)
        print(part, flush=True)


def _fail(reason: str) -> None:
    """The reason must be the last line, and after a CUDA error torch's destructors write more."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])

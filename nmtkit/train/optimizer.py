"""Muon for the matrices inside the layers and AdamW for the rest, on flat buffers."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from nmtkit.kernels.interface import Floats
from nmtkit.kernels.trainable import Parameter

MOMENTUM = 0.95
ADAM_BETAS = 0.9, 0.98
# The root mean square of a Muon step, in learning rates; Adam's steps are of about this size.
MUON_STEP = 0.35
# Coefficients of x, x**3 and x**5. Each polynomial is the closest to 1 over the range that the one
# before leaves, and together they take [0.012, 1] into [0.76, 1.26]. More steps trained no better.
NEWTON_SCHULZ = (7.385, -20.178, 14.213), (3.685, -2.943, 0.623), (2.540, -1.819, 0.410)
# A CPU updates this many weights at a time, which keeps them in a core's cache.
_CPU_PIECE = 2**18
_STRIP = 128  # Rows of a symmetric product that are computed at once.
LARGEST_GRADIENT_NORM = 1.0


class Piece(NamedTuple):
    """A span of the buffers that can be updated on its own."""

    span: slice
    matrix_shape: tuple[int, ...]  # Of each of Muon's matrices in it; empty for AdamW.


class Optimizer:
    """A matrix's gain, the root mean square of its rows' lengths, is held to `largest_gain`."""

    def __init__(
        self,
        weights: dict[str, Floats],
        device: str,
        dtype: torch.dtype,
        largest_gain: float | None = None,
    ) -> None:
        self._largest_gain = largest_gain

        def matrix_shape(name: str) -> tuple[int, ...]:
            in_layer = name.endswith(".weight") and name != "output.weight"
            return weights[name].shape[-2:] if in_layer else ()

        # Matrices of one shape lie together, so that they are orthogonalized as a batch.
        names = sorted(weights, key=lambda name: (matrix_shape(name), -weights[name].size, name))
        self._shapes = {name: weights[name].shape for name in names}
        self.master = torch.cat([torch.tensor(weights[name]).ravel() for name in names]).to(device)
        self.working = self.master.to(dtype)
        self.gradient, self.mean = torch.zeros_like(self.master), torch.zeros_like(self.master)
        self.steps = torch.zeros((), device=device)
        sizes = {
            shape: sum(weights[name].size for name in group)
            for shape, group in groupby(names, matrix_shape)
        }
        self.square = torch.zeros(sizes[()], device=device)  # AdamW's weights come first.
        self.pieces = list(_cut(sizes, _CPU_PIECE if device == "cpu" else len(self.master)))

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """The weights' places in a flat buffer."""
        parts = flat.split([torch.Size(shape).numel() for shape in self._shapes.values()])
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def parameters(self, gradient: Tensor) -> dict[str, Parameter]:
        buffers = [self.views(flat) for flat in (self.master, self.working, gradient)]
        return {name: Parameter(*(views[name] for views in buffers)) for name in self._shapes}

    def arrays(self) -> dict[str, Floats]:
        """The master weights on the host. Those of a CPU are not copies."""
        return {name: view.numpy() for name, view in self.views(self.master.cpu()).items()}

    def state(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("master", "mean", "square", "steps")}

    def step(
        self,
        scale: float | Tensor,
        rate: float,
        decay: float,
        each: Callable[..., object],
        applied: float | Tensor = 1.0,
    ) -> None:
        """Apply `scale` times the gradient and clear it. `each` maps a function over pieces.

        `applied` lets a device decide: at 0, with a gradient of zeros, nothing changes.
        """

        def update(piece: Piece) -> None:
            self.gradient[piece.span].mul_(scale)
            (self._muon if piece.matrix_shape else self._adamw)(piece, rate, decay, applied)
            self.gradient[piece.span].zero_()
            self.working[piece.span].copy_(self.master[piece.span])

        each(update, self.pieces[::-1])  # The slow ones first, so that all threads end together.
        self.steps += applied

    def _muon(self, piece: Piece, rate: float, decay: float, applied: float | Tensor) -> None:
        gradient, mean = self.gradient[piece.span], self.mean[piece.span]
        mean.lerp_(gradient, (1 - MOMENTUM) * applied)
        ahead = gradient.lerp_(mean, MOMENTUM * applied)  # Nesterov's.
        direction = orthogonalize(ahead.view(-1, *piece.matrix_shape), self.working.dtype)
        size = rate * MUON_STEP * max(piece.matrix_shape) ** 0.5
        master = self.master[piece.span].view_as(direction)
        master.mul_(1 - rate * decay * applied).sub_(direction, alpha=size)
        if self._largest_gain:
            norms = torch.linalg.vector_norm(master, dim=(1, 2), keepdim=True)
            master.mul_((self._largest_gain * master.shape[1] ** 0.5 / norms).clamp_(max=1))

    def _adamw(self, piece: Piece, rate: float, decay: float, applied: float | Tensor) -> None:
        span = piece.span
        adamw(
            params=[self.master[span]],
            grads=[self.gradient[span]],
            exp_avgs=[self.mean[span]],
            exp_avg_sqs=[self.square[span]],
            max_exp_avg_sqs=[],
            state_steps=[self.steps.clone()],  # It counts the step, and there are other pieces.
            fused=True,
            found_inf=1 - applied if isinstance(applied, Tensor) else None,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring each matrix's singular values near one, by Newton-Schulz iteration in `dtype`."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = (matrices / (norms + 1e-12)).to(dtype)
    tall = x.shape[1] > x.shape[2]
    if x.is_cpu and dtype == torch.float32 and _STRIP < min(x.shape[1:]) < max(x.shape[1:]):
        return x @ _inverse_root(x.mT) if tall else _inverse_root(x) @ x
    for linear, cubic, quintic in NEWTON_SCHULZ:
        gram = x.mT @ x if tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        x = x @ factor if tall else factor @ x
    return x


def _inverse_root(x: Tensor) -> Tensor:
    """The product of all the steps' factors, in about half the operations of taking the steps.

    Each factor is a polynomial in the Gram matrix, so they are all small and symmetric. The Gram
    matrix holds the squares of the singular values, which a 16-bit type would lose.
    """
    gram = _symmetric_product(x, x.mT)
    factors: list[Tensor] = []
    for linear, cubic, quintic in NEWTON_SCHULZ:
        if factors:
            gram = _symmetric_product(_symmetric_product(factors[-1], gram), factors[-1])
        factors.append(_symmetric_product(gram, gram).mul_(quintic).add_(gram, alpha=cubic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(_symmetric_product, factors)


def _symmetric_product(left: Tensor, right: Tensor) -> Tensor:
    """For a product known to be symmetric: strips from the diagonal on, and their mirror images."""
    out = left.new_empty(len(left), left.shape[1], left.shape[1])
    for start in range(0, left.shape[1], _STRIP):
        rows = slice(start, start + _STRIP)
        out[:, rows, start:] = strip = left[:, rows] @ right[..., start:]
        out[:, rows.stop :, rows] = strip[..., _STRIP:].mT
    return out


def _cut(sizes: dict[tuple[int, ...], int], limit: int) -> Iterator[Piece]:
    """Divide each shape's span into pieces of whole matrices, if possible within `limit`."""
    start = 0
    for shape, size in sizes.items():
        unit, end = torch.Size(shape).numel(), start + size
        step = max(1, limit // unit) * unit
        yield from (Piece(slice(at, min(at + step, end)), shape) for at in range(start, end, step))
        start = end

import numpy as np
import pytest
import torch

from nmtkit.kernels.fused.layers import HybridKernels
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.trainable import IGNORED, AutogradKernels, Objective, Parameter


def loss_and_gradients(backend, checkpoint, objective):
    masters = {name: torch.tensor(values) for name, values in checkpoint.weights.items()}
    parameters = {name: Parameter(x, x, torch.zeros_like(x)) for name, x in masters.items()}
    random, kernels = np.random.default_rng(0), backend(parameters)
    sources, inputs = (
        Packed.of([random.integers(200, size=n) for n in lengths] * objective.passes)
        for lengths in ([3, 17, 1], [9, 2, 12])
    )
    if not checkpoint.config.has_encoder:
        sources = Packed.of([[]] * len(sources.lengths))
    labels = np.append(random.integers(200, size=22), IGNORED).astype(np.int32)
    model = checkpoint.model(kernels)
    kernels.begin(0.1, seed=1)
    loss = float(kernels.loss(model.teacher_force(sources, inputs), labels, objective))
    return loss, torch.cat([each.gradient.ravel() for each in parameters.values()])


@pytest.mark.parametrize("objective", [Objective(), Objective(0.1, 2.0)])
def test_gradients_are_those_of_plain_autograd(any_model_checkpoint, objective):
    loss, gradient = loss_and_gradients(HybridKernels, any_model_checkpoint, objective)
    true_loss, true_gradient = loss_and_gradients(AutogradKernels, any_model_checkpoint, objective)
    assert loss == pytest.approx(true_loss, rel=1e-4)
    assert (gradient - true_gradient).norm() < 1e-3 * true_gradient.norm()

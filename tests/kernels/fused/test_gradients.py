"""The fused kernels against torch's autograd, through a whole model."""

import numpy as np
import pytest
import torch

from nmtkit.config.models import PRESETS, family_of
from nmtkit.kernels.fused import rows
from nmtkit.kernels.fused.layers import FusedKernels
from nmtkit.kernels.fused.tape import Tape
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.kernels.trainable import IGNORED, AutogradKernels, Objective, Parameter
from nmtkit.models.stepping import build_model
from nmtkit.models.weights import Weights

VOCABULARY = 53  # Not a whole number of vectors.
SIZES = {
    "transformer": {
        "encoder_layers": 2,
        "decoder_layers": 2,
        "width": 64,
        "feed_forward_width": 48,
    },
    "recurrent": {"width": 128, "embedding_width": 64},
}
# Lengths on both sides of a vector's 16 lanes; the targets fill more than one span of logits.
SOURCE_LENGTHS = [1, 16, 17, 3, 70, 5]
TARGET_LENGTHS = [33, 1, 15, 16, 2, 200]
T5 = {"heads": 2, "norm": "rms", "biases": False, "positions": "relative", "relative_reach": 20}
MARIAN = {"heads": 2, "norm_position": "post", "activation": "swish", "output_bias": True}
PICTURE = {"picture_width": 64, "picture_cells": 4}


class Replaying(AutogradKernels):
    """Draws the fused kernels' dropout masks."""

    def begin(self, dropout, seed):
        self.masks = Tape(self._shared)
        self.masks.begin(dropout, seed)

    def drop(self, x, residual=0):
        return residual + x * torch.from_numpy(mask(x.shape, self.masks.dropout()))


def mask(shape, dropout):
    kept = np.zeros(shape, np.float32)
    rows.add_residual(np.ones_like(kept), np.zeros(shape[1], np.float32), dropout, kept)
    return kept


def loss_and_gradients(backend, dtype, objective, dropout, arch="transformer-tiny", **settings):
    family = family_of(arch)
    shape = PRESETS[arch] | SIZES[family.family] | settings
    config = family(source_vocab_size=VOCABULARY, target_vocab_size=VOCABULARY, **shape)
    assert FusedKernels.covers(config)
    random, weights, parameters = np.random.default_rng(1), Weights({}, seed=1), {}
    build_model(config, weights, TorchKernels())
    for name, values in weights.arrays.items():
        # Noise moves biases off zero and gains off one. It would make a cell chaotic.
        noisy = values + random.normal(0, 0.05, values.shape) * (values.ndim < 3)
        master = torch.tensor(noisy, dtype=torch.float32)
        parameters[name] = Parameter(master, master.to(dtype), torch.zeros_like(master))
    sources, inputs = (
        Packed.of([random.integers(VOCABULARY, size=n) for n in lengths] * objective.passes)
        for lengths in (SOURCE_LENGTHS, TARGET_LENGTHS)
    )
    if not config.has_encoder:
        sources = Packed.of([[]] * len(sources.lengths))
    if config.picture_cells:
        grids = random.integers(-30, 30, (len(sources.lengths), 4, 64), np.int8)
        sources = sources.after([config.cell_ids] * len(grids)).with_cells(grids)
    labels = random.integers(IGNORED, VOCABULARY, sum(TARGET_LENGTHS), dtype=np.int32)
    kernels = backend(parameters)
    model = build_model(config, weights, kernels)
    kernels.begin(dropout, seed=7)
    loss = kernels.loss(model.teacher_force(sources, inputs), labels, objective)
    return float(loss), {name: parameter.gradient for name, parameter in parameters.items()}


# In bfloat16, rounding opens or shuts a few ReLUs, which moves single gradients by a tenth.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize(
    ("objective", "dropout", "settings"),
    [
        (Objective(), 0.0, {"heads": 2}),
        (Objective(0.1, 2.0), 0.3, {"heads": 4}),
        (Objective(0.1), 0.1, {"heads": 1, "norm_position": "post"}),
        (Objective(0.1), 0.1, {"heads": 3, "head_width": 16, "scale_embeddings": False}),
        (Objective(0.1), 0.1, {"heads": 2, "share_embeddings": False, "tie_output": False}),
        (Objective(), 0.1, T5 | {"scale_output": True}),
        (Objective(0.1, 2.0), 0.1, T5 | {"activation": "gelu", "gated": True, "tie_output": False}),
        (Objective(0.1, 2.0), 0.1, MARIAN),
        (Objective(0.1), 0.1, {"arch": "seq2seq"}),
        (Objective(0.1), 0.0, {"arch": "rnnencdec", "output_width": 128}),
        (Objective(0.1, 2.0), 0.2, {"arch": "rnnsearch", "encoder_layers": 2}),
        (Objective(), 0.1, {"arch": "luong", "attention_score": "dot"}),
        (Objective(), 0.1, {"arch": "luong", "attention_window": "local-m"}),
        (Objective(), 0.1, {"arch": "luong", "attention_window": "local-p"}),
        (Objective(0.1, 2.0), 0.1, {"heads": 2, **PICTURE}),
        (Objective(0.1), 0.2, {"arch": "show-attend-tell", **PICTURE}),
        (Objective(0.1, 2.0), 0.1, {"heads": 2, "encoder_layers": 0}),
        (Objective(0.1), 0.1, {"arch": "luong", "encoder_layers": 0}),
        (Objective(0.1), 0.1, {"arch": "rnnsearch", "encoder_layers": 0}),
    ],
)
def test_loss_and_gradients_equal_the_reference(dtype, tolerance, objective, dropout, settings):
    loss, found = loss_and_gradients(FusedKernels, dtype, objective, dropout, **settings)
    wanted_loss, wanted = loss_and_gradients(
        Replaying, torch.float32, objective, dropout, **settings
    )
    assert loss == pytest.approx(wanted_loss, rel=tolerance / 20)
    for name, gradient in wanted.items():
        if name != "attention.keys.bias":  # It can add the same to every score, to no effect.
            assert (found[name] - gradient).norm() <= tolerance * gradient.norm(), name


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    kept = mask((1000, 128), rows.DropoutMask(rate, 1))
    assert (kept == 0).mean() == pytest.approx(rate, rel=0.03)
    assert kept.mean() == pytest.approx(1, abs=0.01)


def test_dropout_is_unrelated_between_neighbours():
    kept = mask((1000, 128), rows.DropoutMask(0.5, 1)).ravel()
    for distance in 1, 2, 16, 128, 4096:
        assert abs(np.corrcoef(kept[distance:], kept[:-distance])[0, 1]) < 0.015

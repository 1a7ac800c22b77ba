"""Decoding a token at a time gives what teacher forcing gives."""

import numpy as np
import pytest

from nmtkit.kernels.cpu import linear
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.kernels.interface import Lookup, Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.stepping import stepping

NEEDS_INT8 = pytest.mark.skipif(not linear.AVAILABLE, reason="This processor has no int8 path.")


def stepped_and_forced(model):
    """The log-probabilities after the last token of two sentences, by both ways."""
    sources = Packed.of([[7, 8, 9], [3, 4, 1]] if model.config.has_encoder else [[], []])
    inputs, steps = Packed.of([[1, 9, 4, 6], [1, 5, 5, 2]]), stepping(model, 16)
    read = inputs.after([steps.lead_in] * 2).ids.reshape(2, -1)
    rows, length = np.int32([0, 1]), read.shape[1]
    source_table = np.arange(len(sources.ids), dtype=np.int32).reshape(2, sources.lengths[0])
    table = np.arange(6, 16, dtype=np.int32).reshape(2, 5)
    if model.config.has_encoder:
        steps.admit(sources, source_table.ravel())

    def lookups(rows, lengths):
        return Lookup(table, rows, np.int32(lengths)), Lookup(
            source_table, rows, sources.lengths[rows]
        )

    steps.prefill(read[:, :2].ravel(), *lookups(rows.repeat(2), [1, 2, 1, 2]))
    for position in range(2, length):
        states = steps.step(read[:, position].copy(), *lookups(rows, [position + 1] * 2))
    forced = model.head.log_probs(model.teacher_force(sources, inputs))
    return steps.head.log_probs(states), forced[inputs.offsets[1:] - 1]


@pytest.mark.parametrize("kernels", [TorchKernels, pytest.param(Int8Kernels, marks=NEEDS_INT8)])
def test_stepping_equals_teacher_forcing(any_model_checkpoint, kernels):
    stepped, forced = stepped_and_forced(any_model_checkpoint.model(kernels()))
    np.testing.assert_allclose(stepped, forced, atol=1e-4)


def test_a_model_without_an_encoder_has_no_weights_for_the_source(any_model_checkpoint):
    marks = "encoder.", "bridge.", "source_attention", "memory", "attention.keys"
    found = any(mark in name for name in any_model_checkpoint.weights for mark in marks)
    assert found == any_model_checkpoint.config.has_encoder

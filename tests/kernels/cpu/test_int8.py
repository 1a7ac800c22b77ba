import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch

from nmtkit.kernels.cpu import linear
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.kernels.interface import (
    AttentionSpec,
    Choices,
    LinearSpec,
    Lookup,
    NormSpec,
    Packed,
    RelativeBias,
    Weight,
)
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.embeddings import distance_buckets

pytestmark = pytest.mark.skipif(not linear.AVAILABLE, reason="This processor has no int8 path.")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def relative_error(found, expected):
    return np.linalg.norm(found - np.asarray(expected)) / np.linalg.norm(expected)


@pytest.mark.parametrize("rows", [1, 7, 250])
@pytest.mark.parametrize("activation", [None, "relu", "swish", "gelu"])
@pytest.mark.parametrize("norm", ["none", "layer", "rms"])
def test_linear_equals_the_reference(rows, activation, norm):
    bias = Weight("norm bias", normal(128, seed=1)) if norm == "layer" else None
    spec = LinearSpec(
        Weight("weight", normal(256, 128) / 8),
        Weight("bias", normal(256)),
        None if norm == "none" else NormSpec(Weight("gain", normal(128)), bias, 1e-5),
        activation,
        gated=activation == "gelu",
        scale=0.5,
    )
    x = normal(rows, 128) + 1
    expected = TorchKernels().linear(spec)(torch.from_numpy(x))
    assert relative_error(Int8Kernels().linear(spec)(x), expected) < 0.02


def test_outlying_gains_do_not_cost_the_other_features_their_precision():
    gain = np.full(128, 0.1, np.float32)
    gain[::32] = 10
    x = normal(20, 128) * gain
    x[:, ::32] = 10  # Large and all but constant, as in T5's last states.
    norm = NormSpec(Weight("gain", gain), None, 1e-6)
    spec = LinearSpec(Weight("weight", normal(300, 128)), after_norm=norm)
    exact = x @ spec.weight.values.T

    def error(spec):
        difference = Int8Kernels().head(spec).log_probs(x) - exact
        return np.std(difference - difference.mean(0) - difference.mean(1, keepdims=True))

    assert error(spec) < error(spec._replace(after_norm=None)) / 2


@pytest.mark.parametrize("rows", [1, 13, 250])
def test_the_sparse_product_has_the_very_sums_of_the_dense_one(rows):
    spec = LinearSpec(Weight("w", normal(256, 192)), Weight("b", normal(256)), after_relu=True)
    layer, x = Int8Kernels().linear(spec), np.maximum(normal(rows, 192) - 1.5, 0)
    x[rows // 2] = 0
    skipping, dense = normal(rows, 256), normal(rows, 256)
    linear.project_sparse_onto(x, layer.by_input, layer.operands[1], skipping)
    linear.project_onto(x, False, *layer.operands, dense)
    np.testing.assert_array_equal(skipping, dense)
    expected = TorchKernels().linear(spec)(torch.from_numpy(x), torch.from_numpy(normal(rows, 256)))
    assert relative_error(dense, expected) < 0.02


@pytest.mark.parametrize("heads", [1, 4, 12])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_the_reference(heads, causal):
    relative = RelativeBias(Weight("table", normal(8, heads)), distance_buckets(8, 20, causal))
    spec = AttentionSpec(heads, 0.2, causal, relative)
    offsets = Packed.of([[0] * length for length in (1, 16, 17, 3, 70)]).offsets
    queries, keys_values = normal(107, 192), normal(107, 384)
    tuned, reference = Int8Kernels().attention(spec), TorchKernels().attention(spec)
    tensors = torch.from_numpy(queries), torch.from_numpy(keys_values)
    expected = reference(*tensors, offsets, offsets)
    assert relative_error(tuned(queries, keys_values, offsets, offsets), expected) < 2e-3

    table = np.random.default_rng(0).integers(0, 107, (3, 70), np.int32)
    lookup = Lookup(table, ints(2, 0, 0, 1), ints(70, 1, 33, 16))
    cache = Int8Kernels().cache(107, 384)
    Int8Kernels().store(cache, np.arange(107, dtype=np.int32), keys_values)
    expected = (
        TorchKernels()
        .attention(spec._replace(causal=False))
        .cached(tensors[0][:4], tensors[1], lookup)
    )
    assert relative_error(tuned.cached(queries[:4], cache, lookup), expected) < 2e-3


def test_values_beyond_half_precision_stay_finite():
    attention, offsets = Int8Kernels().attention(AttentionSpec(4, 1.0)), ints(0, 5)
    assert np.isfinite(attention(normal(5, 64), normal(5, 128) * 1e6, offsets, offsets)).all()


@pytest.mark.parametrize("kernels", [Int8Kernels, TorchKernels])
def test_top_k_is_the_best_of_what_is_allowed(kernels):
    size, rows, random = 700, 250, np.random.default_rng(0)
    head = kernels().head(LinearSpec(Weight("w", normal(size, 64)), Weight("b", normal(size))))
    states = normal(rows, 64) if kernels is Int8Kernels else torch.from_numpy(normal(rows, 64))
    log_probs = head.log_probs(states)
    allowed = random.random((rows, 5)) < 0.6
    allowed[0] = False
    choices = Choices(
        random.integers(0, 5, size, np.int32),
        allowed,
        np.stack([log_probs.argmax(1), np.full(rows, -1)], axis=1).astype(np.int32),
        np.tile(ints(699, -1, 3), (rows, 1)),
        np.full(rows, np.inf, np.float32),
    )
    scores, tokens = head.top_k(states, 4, choices)

    masked = np.where(allowed[:, choices.classes], log_probs, -np.inf)
    masked[np.arange(rows), log_probs.argmax(1)] = -np.inf
    np.testing.assert_allclose(scores[:, :4], -np.sort(-masked)[:, :4], atol=1e-4)
    found = np.isfinite(scores)
    assert found[:, 4:].tolist() == [[True, False, True]] * rows
    at_tokens = np.take_along_axis(log_probs, tokens.astype(int), 1)
    np.testing.assert_allclose(scores[found], at_tokens[found], atol=1e-4)


def test_the_model_in_int8_follows_the_model_in_floats(any_model_checkpoint):
    sources, inputs = Packed.of([range(5, 40), [7, 1]]), Packed.of([[1, 9, 4], range(1, 30)])
    if not any_model_checkpoint.config.has_encoder:
        sources = Packed.of([[], []])
    found, expected = (
        model.head.log_probs(model.teacher_force(sources, inputs))
        for model in map(any_model_checkpoint.model, (Int8Kernels(), TorchKernels()))
    )
    assert (np.exp(expected) * (expected - found)).sum(axis=1).mean() < 5e-3


EXTREME_PRODUCT = """
import sys, numpy as np
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.kernels.interface import LinearSpec, Weight
signs = np.random.default_rng(0).choice([-1, 1], (256, 64)).astype(np.float32)
signs[:2] = [[1], [-1]]
layer = Int8Kernels().linear(LinearSpec(Weight("w", signs), after_relu=True))
np.testing.assert_allclose(layer(signs, np.zeros((256, 256), "f4")), signs @ signs.T, atol=1e-3)
sparse = np.eye(64, dtype="f4")
np.testing.assert_allclose(layer(sparse, np.zeros((64, 256), "f4")), signs.T, atol=1e-5)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="For x86 without VNNI.")
def test_sums_of_the_largest_bytes_do_not_saturate_with_avx2_alone():
    narrowed = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
    subprocess.run([sys.executable, "-c", EXTREME_PRODUCT], env=os.environ | narrowed, check=True)

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from nmtkit.config.models import TransformerConfig
from nmtkit.config.training import RecipeConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels import trainable
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.transformer import Transformer
from nmtkit.models.weights import Weights
from nmtkit.train.learner import Learner
from nmtkit.train.optimizer import orthogonalize

SIZES = {"encoder_layers": 1, "decoder_layers": 1, "width": 32, "feed_forward_width": 64}
# The fused kernels lack a gated ReLU.
T5_LIKE = {"norm": "rms", "positions": "relative", "gated": True, "biases": False}
BACKENDS = pytest.mark.parametrize("settings", [{}, T5_LIKE], ids=["fused", "autograd"])


def make_config(settings):
    return TransformerConfig(
        source_vocab_size=40, target_vocab_size=40, heads=2, **SIZES, **settings
    )


def make_learner(settings=None, threads=1, **recipe):
    return Learner(make_config(settings or {}), {}, RecipeConfig(**recipe), threads=threads)


def copying_batch(seed, sentences=9):
    random = np.random.default_rng(seed)
    texts = [[*random.integers(2, 40, random.integers(1, 9)), 1] for _ in range(sentences)]
    return Packed.of(texts), Packed.of([[1, *text[:-1]] for text in texts]), Packed.of(texts).ids


def train(learner, seeds, sentences=9):
    for seed in seeds:
        batch = copying_batch(seed, sentences)
        learner.accumulate(*batch, seed, epochs=100)
        learner.update(len(batch[2]), 1.0)


@BACKENDS
@pytest.mark.parametrize(("threads", "sentences"), [(1, 9), (3, 9), (3, 1)])
def test_gradient_is_that_of_smoothed_cross_entropy(settings, threads, sentences, monkeypatch):
    monkeypatch.setattr(trainable.AutogradKernels, "logits_at_once", 400)
    learner = make_learner(settings, threads, dropout=0, precision="fp32")
    sources, inputs, labels = copying_batch(1, sentences)
    kernels = TorchKernels()
    model = Transformer(make_config(settings), Weights(learner.weights()), kernels)
    leaves = [leaf.requires_grad_() for leaf in kernels.parameters.values()]
    scored = model.head(model.teacher_force(sources, inputs)), torch.tensor(labels).long()
    functional.cross_entropy(*scored, reduction="sum", label_smoothing=0.1).backward()
    loss = pytest.approx(functional.cross_entropy(*scored, reduction="sum").item(), rel=1e-5)

    assert learner.loss(sources, inputs, labels) == loss
    assert learner.accumulate(sources, inputs, labels, seed=1) == loss
    wanted = torch.cat([leaf.grad.ravel() for leaf in leaves])
    torch.testing.assert_close(learner.gradient.sort()[0], wanted.sort()[0], atol=1e-3, rtol=1e-3)


def test_two_passes_that_drop_nothing_equal_one():
    learners = [make_learner(dropout=1e-9, agreement=pull, precision="fp32") for pull in (0, 2)]
    once, twice = (learner.accumulate(*copying_batch(1), seed=1) for learner in learners)
    assert twice == pytest.approx(once)
    torch.testing.assert_close(learners[1].gradient, learners[0].gradient, atol=1e-3, rtol=1e-3)


@BACKENDS
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_restored_learner_goes_on_bit_for_bit(settings, precision):
    unbroken, stopped, resumed = (make_learner(settings, 2, precision=precision) for _ in range(3))
    train(unbroken, range(6))
    train(stopped, range(3))
    resumed.restore(stopped.state())
    resumed.loss(*copying_batch(0))
    train(resumed, range(3, 6))
    torch.testing.assert_close(resumed.state(), unbroken.state(), atol=0, rtol=0)


@BACKENDS
def test_learns_to_copy(settings):
    learner = make_learner(settings, dropout=0)
    train(learner, range(150), sentences=48)
    unseen = copying_batch(1000)
    assert learner.loss(*unseen) / len(unseen[2]) < 1


def test_token_outside_the_vocabulary_is_refused():
    sources, inputs, labels = copying_batch(1)
    labels[-1] = 40
    with pytest.raises(NmtkitError, match="damaged"):
        make_learner().accumulate(sources, inputs, labels, seed=1)


def test_non_finite_gradient_changes_nothing():
    learner = make_learner()
    learner.accumulate(*copying_batch(1), seed=1)
    learner.gradient[0] = torch.inf
    assert not np.isfinite(learner.update(10, 1.0))
    assert not learner.gradient.any()
    torch.testing.assert_close(learner.state(), make_learner().state(), atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_weights_show_in_loss_and_gradient(precision, value):
    learner = make_learner(precision=precision)
    learner.state()["master"][-32:] = value
    learner.restore(learner.state())
    assert not np.isfinite(learner.accumulate(*copying_batch(1), seed=1))
    assert not np.isfinite(learner.update(10, 1.0))


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalize_brings_singular_values_near_one(shape, dtype):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(1)) * 1e-4
    values = torch.linalg.svdvals(orthogonalize(matrices, dtype).float())
    assert 0.7 < values.min() < values.max() < 1.3
    assert not orthogonalize(torch.zeros(1, *shape), dtype).any()


@pytest.mark.parametrize("shape", [(200, 500), (700, 320)])
@pytest.mark.parametrize("rank", [1, 200])
def test_large_matrices_get_the_result_of_the_plain_steps(shape, rank):
    random = torch.Generator().manual_seed(1)
    left, right = (torch.randn(2, size, rank, generator=random) for size in shape)
    matrices = left * torch.logspace(0, -4, rank) @ right.mT
    wanted = orthogonalize(matrices.double(), torch.float64)
    assert (orthogonalize(matrices, torch.float32) - wanted).norm() < 1e-3 * wanted.norm()


def test_precision_is_fp32_where_onednn_may_not_use_bf16(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    if torch.cpu.get_capabilities()["architecture"] != "x86_64":
        pytest.skip("The setting is for x86 processors.")
    script = "from nmtkit.kernels.backends import fast_precision; print(fast_precision('cpu'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "fp32\n"

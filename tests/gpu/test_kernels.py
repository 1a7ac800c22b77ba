"""Each Triton kernel against the reference on the CPU."""

import numpy as np
import pytest
import torch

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
from nmtkit.models.stepping import stepping

TOLERANCES = {torch.float32: 5e-5, torch.float16: 3e-3, torch.bfloat16: 3e-2}


@pytest.fixture(params=TOLERANCES, ids=str)
def both(request, device):
    """The kernels under test, and the reference."""
    from nmtkit.kernels.gpu.layers import GpuKernels

    if request.param == torch.bfloat16:
        request.getfixturevalue("card")
    return GpuKernels(device, request.param), TorchKernels("cpu", torch.float64)


def normal(*shape):
    """Values that every type holds exactly."""
    return np.float32(np.random.default_rng(shape).normal(0, 16, shape).round() / 16)


def assert_close(found, wanted, dtype):
    error = (found.detach().cpu().double() - wanted).norm() / wanted.norm()
    assert error < TOLERANCES[dtype]


@pytest.mark.parametrize(("width", "centred"), [(512, True), (24, True), (24, False)])
def test_norm_and_its_gradients(both, width, centred):
    gain, bias = (Weight(str(n), normal(n, width)[0]) for n in (1, 2))
    results = []
    for kernels in both[0], TorchKernels():
        norm = kernels.norm(NormSpec(gain, bias if centred else None, 1e-5))
        x = kernels.tensor(normal(11, width) + 3)
        leaves = [leaf.requires_grad_() for leaf in (x, *kernels.parameters.values())]
        (y := norm(x)).backward(kernels.tensor(normal(11, width, 1)[..., 0]))
        results.append([y, *(leaf.grad for leaf in leaves)])
    for found, wanted in zip(*results, strict=True):
        assert_close(found, wanted, both[0].dtype)


def attention_spec(width, causal, relative):
    bias = RelativeBias(Weight("bias", normal(8, 2)), distance_buckets(8, 20, causal))
    return AttentionSpec(2, width**-0.5, causal, bias if relative else None)


@pytest.mark.parametrize(
    ("width", "causal", "relative", "key_lengths"),
    [(64, False, False, [40, 1, 2, 9]), (24, True, True, None), (8, False, True, None)],
)
def test_attention_and_its_gradients(both, width, causal, relative, key_lengths):
    lengths, results = [3, 45, 1, 20], []
    offsets = [np.cumsum([0, *each], dtype=np.int32) for each in (lengths, key_lengths or lengths)]
    for kernels in both:
        attention = kernels.attention(attention_spec(width, causal, relative))
        for count, side in enumerate(offsets):  # Side by side, as a projection leaves them.
            kernels.parameter(Weight(str(count), normal(side[-1], (6 + count) * width)))
        leaves = [leaf.requires_grad_() for leaf in kernels.parameters.values()]
        contexts = attention(leaves[-2][:, : 2 * width], leaves[-1][:, 3 * width :], *offsets)
        contexts.backward(kernels.parameter(Weight("pull", normal(*contexts.shape))))
        results.append([contexts, *(leaf.grad for leaf in leaves)])
    for found, wanted in zip(*results, strict=True):
        assert_close(found, wanted, both[0].dtype)


@pytest.mark.parametrize(("width", "relative"), [(64, False), (24, True)])
def test_attention_through_ancestors(both, width, relative):
    table = np.random.default_rng(1).permutation(300).astype(np.int32).reshape(3, 100)
    lookup = Lookup(table, np.int32([2, 0, 2]), np.int32([70, 1, 32]))
    cache = normal(300, 4 * width)
    cache[[*table[0, 1:], *table[1], *table[2, 70:]]] = np.nan  # Never written.
    found, wanted = (
        kernels.attention(attention_spec(width, True, relative)).cached(
            kernels.parameter(Weight("queries", normal(3, 6 * width)))[:, : 2 * width],
            kernels.parameter(Weight("cache", cache)),
            lookup,
        )
        for kernels in both
    )
    assert_close(found, wanted, both[0].dtype)


@pytest.mark.parametrize("settings", [{"heads": 1}, {"arch": "luong"}])
def test_a_model_without_an_encoder_steps(device, make_checkpoint, settings):
    from nmtkit.kernels.gpu.layers import GpuKernels

    checkpoint = make_checkpoint(encoder_layers=0, decoder_layers=1, **settings)
    steps, row = stepping(checkpoint.model(GpuKernels(device)), 2), np.int32([0])
    no_source = Lookup(np.empty((1, 0), np.int32), row, row)
    for length, token in enumerate(np.int32([[1], [9]]), 1):
        states = steps.step(token, Lookup(np.int32([[0, 1]]), row, row + length), no_source)
    model = checkpoint.model(TorchKernels())
    forced = model.head.log_probs(model.teacher_force(Packed.of([[]]), Packed.of([[1, 9]])))
    np.testing.assert_allclose(steps.head.log_probs(states), forced[1:], atol=1e-4)


def test_a_cache_of_more_than_two_billion_numbers(card):
    from nmtkit.kernels.gpu.layers import GpuKernels

    kernels = GpuKernels(card, torch.bfloat16)
    cache, last = kernels.cache(2**23 + 2, 256), np.int32([2**23 + 1])
    kernels.store(cache, last, stored := kernels.parameter(Weight("", normal(1, 256))))
    lookup = Lookup(last[None], np.int32([0]), np.int32([1]))
    found = kernels.attention(attention_spec(64, True, False)).cached(
        stored[:, :128], cache, lookup
    )
    assert torch.equal(found, stored[:, 128:])


@pytest.mark.parametrize("size", [37, 2500])
def test_the_best_allowed_tokens(both, size):
    # Few distinct logits, so that many tie. Each row reads one column of the weights.
    logits, random = (normal(4, size) * 2).round(), np.random.default_rng(size)
    classes, allowed = random.integers(0, 3, size, np.int32), random.random((4, 4)) < 0.9
    classes[5:7], allowed[2], allowed[3] = 3, [False, False, False, True], False
    banned = np.int32(np.argsort(-logits)[:, :40:2])
    banned[1:] *= -1
    banned, asked = banned.clip(-1), np.int32([[3], [-1], [0], [size - 1]])
    choices = Choices(classes, allowed, banned, asked, np.zeros(4, np.float32))
    (scores, tokens), (wanted, _) = (
        kernels.head(LinearSpec(Weight("", logits.T))).top_k(
            torch.eye(4, device=kernels.device), 6, choices
        )
        for kernels in both
    )
    np.testing.assert_allclose(scores, wanted, atol=1e-4)
    log_probs = torch.tensor(logits).log_softmax(1).numpy()
    for row, real in enumerate(np.isfinite(scores[:, :6])):
        best = tokens[row, :6][real]
        assert len({*best} - {*banned[row]}) == len(best) and allowed[row, classes[best]].all()
        np.testing.assert_allclose(log_probs[row, best], scores[row, :6][real], atol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_row_that_overflowed_offers_nothing(device, value):
    from nmtkit.kernels.gpu.vocabulary import best_tokens

    logits = torch.tensor(normal(3, 37), device=device)
    logits[0, 7] = logits[1] = value
    classes = torch.zeros(37, dtype=torch.int32, device=device)
    allowed, banned = torch.ones(3, 4, device=device) > 0, classes[:3, None] - 1
    scores, tokens, _ = best_tokens(logits, 6, classes, allowed, banned)
    assert (scores > -np.inf).sum(1).tolist() == [0, 0, 6]
    assert 0 <= tokens.min() <= tokens.max() < 37


def test_dropout_draws_one_mask_for_both_passes(both):
    from nmtkit.kernels.gpu.dropout import FusedDropout, Mask

    device, dtype = both[0].device, both[0].dtype
    x = torch.ones(50, 100, device=device, dtype=dtype, requires_grad=True)
    residual = torch.full(x.shape, 3.0, device=device, requires_grad=True)
    mask = Mask(torch.tensor(0.2, device=device), torch.tensor(5 << 32, device=device), 1)
    (y := FusedDropout.apply(x, residual, mask)).sum().backward()
    assert y.unique().tolist() == pytest.approx([3, 4.25])
    torch.testing.assert_close(x.grad, (y - 3).to(dtype))
    assert (residual.grad == 1).all()
    kept, other = y > 3, FusedDropout.apply(x, None, mask._replace(number=2)) > 0
    for share, wanted in (kept, 0.8), (kept & other, 0.64), (kept[:, 1:] & kept[:, :-1], 0.64):
        assert share.float().mean().item() == pytest.approx(wanted, abs=0.03)

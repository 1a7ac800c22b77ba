"""The learner on the device against the one on the CPU's cores."""

import gc

import numpy as np
import pytest
import torch
from torch.autograd.graph import get_gradient_edge

from nmtkit.config.models import PRESETS, family_of
from nmtkit.config.training import RecipeConfig
from nmtkit.kernels import backends
from nmtkit.kernels.cuda import Graphs
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.trainable import AutogradKernels, Objective
from nmtkit.train.gpu import Gpu
from nmtkit.train.learner import Learner
from nmtkit.train.pairs import Pairs

SMALL = {"encoder_layers": 1, "decoder_layers": 1, "width": 32}
T5_LIKE = {"norm": "rms", "positions": "relative", "gated": True, "biases": False}
LUONG = {"arch": "luong", "embedding_width": 32}


@pytest.fixture
def make_learner(device):
    def make(settings=None, on=device, triton=True, **recipe):
        shape = dict(settings or {})
        arch = shape.pop("arch", "transformer-tiny")
        shape = SMALL | ({"heads": 1} if arch.startswith("transformer") else {}) | shape
        config = family_of(arch)(
            source_vocab_size=40, target_vocab_size=40, **PRESETS[arch] | shape
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backends, "runs_triton", lambda *_: triton)
            return Learner(config, {}, RecipeConfig(**{"precision": "fp32"} | recipe), on)

    return make


def batch(seed, picture_width=None):
    random = np.random.default_rng(seed)
    sources, targets = (
        Packed.of([random.integers(1, 40, random.integers(1, 4)) for _ in range(2 + seed % 3)])
        for _ in range(2)
    )
    if picture_width:
        features = random.integers(-9, 9, (len(sources.ids), picture_width), np.int8)
        sources = sources._replace(features=features)
    return sources, targets, np.roll(targets.ids, 1)


def train(learner, seeds, epochs=0):
    for seed in seeds:
        learner.accumulate(*batch(seed), seed, epochs)
        learner.update(9, 1.0, epochs)
    return {name: tensor.cpu().clone() for name, tensor in learner.state().items()}


def assert_near(found, wanted, tolerance):
    assert (found.cpu() - wanted.cpu()).norm() <= tolerance * wanted.norm().item()


def assert_same_gradients(own, other, seeds, tolerance=1e-4, picture_width=None):
    for seed in seeds:
        losses = [each.accumulate(*batch(seed, picture_width), seed) for each in (own, other)]
        assert float(losses[0]) == pytest.approx(losses[1], tolerance)
    assert_near(own.gradient / own.state().get("loss_scale", 1), other.gradient, tolerance)


@pytest.mark.parametrize(
    ("settings", "recorded"),
    [(T5_LIKE, True), ({"picture_width": 16}, True), ({"lead_in_id": 5}, False), (LUONG, False)],
)
def test_gradients_are_those_of_the_cpu(make_learner, replays, settings, recorded):
    own, other = make_learner(settings), make_learner(settings, "cpu", triton=False)
    seeds = range(3 if recorded else 1)
    assert_same_gradients(own, other, seeds, picture_width=settings.get("picture_width"))
    assert bool(replays) == recorded


@pytest.mark.parametrize(
    ("settings", "triton", "recorded"), [({}, True, True), ({}, False, False), (LUONG, True, False)]
)
def test_gradients_without_an_encoder(make_learner, replays, settings, triton, recorded):
    """With more sentences than the sources' filling has tokens."""
    settings, inputs = settings | {"encoder_layers": 0}, Packed.of([[n] for n in range(1, 36)])
    own, other = make_learner(settings, triton=triton), make_learner(settings, "cpu", False)
    pairs = Pairs(Packed.of([[]] * 35), inputs, np.roll(inputs.ids, 1))
    if not triton:
        own._machine = Gpu(
            own._config, own.backend._replace(kernels=AutogradKernels), own._optimizer
        )
    for seed in range(3 if recorded else 1):
        losses = [each._machine.run(pairs, seed, 0.0, Objective(0.1)) for each in (own, other)]
        assert float(losses[0]) == pytest.approx(losses[1], 1e-4)
    assert_near(own.gradient, other.gradient, 1e-4)
    assert bool(replays) == recorded


@pytest.mark.parametrize("triton", [True, False])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("settings", [{}, T5_LIKE, LUONG])
def test_gradients_in_half_precision(card, make_learner, settings, precision, triton):
    own = make_learner(settings, triton=triton, precision=precision)
    assert_same_gradients(own, make_learner(settings, "cpu", triton=False), range(5), 0.1)


@pytest.mark.parametrize("objective", [None, Objective(0.1), Objective(0.1, 4.0)])
def test_the_loss_and_its_gradient(device, objective):
    from nmtkit.kernels.gpu.layers import GpuTrainingKernels
    from nmtkit.kernels.interface import LinearSpec, Weight
    from nmtkit.kernels.trainable import Parameter

    random, results = torch.Generator().manual_seed(1), []
    table = torch.randn(1500, 8, generator=random).to(device)
    values = torch.randn(5 * (objective.passes if objective else 1), 8, generator=random)
    for kind in GpuTrainingKernels, AutogradKernels:
        kernels = kind({"": Parameter(table, table, gradient := torch.zeros_like(table))})
        kernels.head(LinearSpec(Weight("", None)))
        kernels.logits_at_once, states = 3 * 1500, values.to(device, copy=True).requires_grad_()
        kernels.loss_scale.fill_(8)
        loss = kernels.loss(states * 1, np.int32([7, 1499, -1, 0, 1024]), objective)
        results.append([loss, gradient, states.grad])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_updates_are_those_of_the_cpu_and_a_bad_one_changes_nothing(make_learner):
    own, other = make_learner(weight_decay=0.1), make_learner({}, "cpu", False, weight_decay=0.1)
    start = other.state()["master"].clone()
    gradients = torch.randn(4, len(start), generator=torch.Generator().manual_seed(1))
    gradients[1, 5], gradients[3] = torch.inf, gradients[3] / 1000  # The last is not clipped.
    for gradient in gradients:
        for learner in own, other:
            learner.gradient.copy_(gradient)
        assert float(own.update(9, 0.5)) == pytest.approx(other.update(9, 0.5), 1e-4)
        assert not own.gradient.any()
    assert_near(own.state()["master"].cpu() - start, other.state()["master"] - start, 1e-3)
    for name, wanted in other.state().items():
        assert_near(own.state()[name], wanted, 1e-4)


def test_a_replay_takes_new_masks_and_rates_as_a_resumed_run_does(make_learner, replays):
    unbroken, resumed = make_learner(), make_learner()
    resumed.restore(train(unbroken, range(2), epochs=2))
    wanted = train(unbroken, [2], epochs=7)
    assert len(replays) == 1
    torch.testing.assert_close(train(resumed, [2], epochs=7), wanted)


def test_no_autograd_node_outlives_its_step(make_learner):
    """One that did would keep its stream, and a later capture would fail to join that."""
    learner = make_learner(T5_LIKE)
    leaves = learner._machine._kernels.parameters.values()
    nodes = [get_gradient_edge(leaf).node for leaf in leaves]
    for number in range(len(nodes)):
        nodes[number].metadata["stale"] = True
    gc.disable()
    try:
        learner.accumulate(*batch(0), 0, 2)
        del nodes
        assert not any(get_gradient_edge(leaf).node.metadata for leaf in leaves)
    finally:
        gc.enable()


def test_float16_finds_its_loss_scale_and_a_cpu_can_take_over(make_learner):
    own, other = make_learner(precision="fp16"), make_learner({}, "cpu", triton=False)
    own.restore(other.state())
    assert_same_gradients(own, other, [0], 0.02)
    assert float(own.update(9, 1.0)) == pytest.approx(other.update(9, 1.0), 0.02)
    own.state()["loss_scale"].fill_(2.0**20)
    with np.errstate(all="ignore"):
        state = train(own, [1])
    assert (state["loss_scale"], state["steps"]) == (2**19, 1)
    other.restore(state)
    assert train(other, [1])["steps"] == 2


def test_the_host_never_waits_within_an_update(card, make_learner, replays):
    learner = make_learner(precision="bf16")
    train(learner, range(2), epochs=20)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.accumulate(*batch(2), 2, 20)
        learner.update(9, 1.0, 20)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert replays


def test_a_graph_outlives_the_others(card):
    random, device = np.random.default_rng(1), torch.empty(0, device=card).device
    kept = Graphs(device)
    for graphs in [Graphs(device), kept, *(Graphs(device) for _ in range(40))]:
        for _ in range(2):
            graphs.run(None, lambda x: x @ x.T, random.random((64, 8192), np.float32))
    del graphs
    torch.cuda.empty_cache()
    x = random.random((64, 8192), np.float32)
    np.testing.assert_allclose(kept.run(None, pytest.fail, x).cpu(), x @ x.T, rtol=1e-4)


def test_work_that_fits_in_memory_once_is_recorded(card, replays):
    device = torch.empty(0, device=card).device
    gc.collect()
    torch.cuda.empty_cache()
    graphs, room = Graphs(device), torch.cuda.memory_reserved(device) + 3 * 2**29
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info(device)[1], device)
    try:
        for _ in range(3):
            graphs.run(None, lambda x: x.new_zeros(2**28)[:1] + x, np.float32([1]))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)
    assert replays

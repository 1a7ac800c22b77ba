"""These tests run on $NMTKIT_TEST_DEVICE. Without it, the GPU's code runs on CPU tensors.

Triton then interprets its kernels, and a stand-in takes the place of CUDA graphs.
"""

import os
from contextlib import ExitStack

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from nmtkit.kernels import backends, fallback
from nmtkit.kernels.cuda import Graphs

DEVICE = os.environ.get("NMTKIT_TEST_DEVICE", "cpu")
# The host would wait for these, or send data to them.
UNRECORDABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class StandInGraph(TorchDispatchMode):
    """Like a CUDA graph, it records without effect, and replays calls on the same memory."""

    def __init__(self, work):
        from triton.runtime.interpreter import GridExecutor

        super().__init__()
        self.calls, self.before, interpret = [], [], GridExecutor.__call__

        def launch(*arguments, **constants):
            with _disable_current_modes():
                self.keep(arguments)
                interpret(*arguments, **constants)
            self.calls.append((interpret, arguments, constants, ()))

        with ExitStack() as stack:
            stack.callback(self.undo)
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(GridExecutor, "__call__", launch)
            for method in "numpy", "tolist":
                patch.setattr(torch.Tensor, method, None)
            patch.setattr(torch, "from_numpy", None)
            with self:
                self.result = work()

    def undo(self):
        for storage, values in reversed(self.before):
            storage.copy_(values)

    def keep(self, arguments):
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        with _disable_current_modes():
            self.before += [(each := x.untyped_storage(), each.clone()) for x in tensors]

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if operation is torch.ops.aten.index.Tensor:
            assert all(index is None or index.dtype != torch.bool for index in arguments[1])
        else:
            assert not UNRECORDABLE & {*operation.tags}, operation
        assert operation is not torch.ops.aten.lift_fresh.default
        assert torch.Tag.nondeterministic_seeded not in operation.tags
        if operation._schema.is_mutable:
            self.keep(arguments[0])
        results = operation(*arguments, **options)
        if not operation.is_view:
            self.calls.append((operation, arguments, options, tree_leaves(results)))
        return results

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, results in self.calls:
            for old, new in zip(results, tree_leaves(operation(*arguments, **options))):  # noqa: B905
                if old is not None:
                    old.data.copy_(new)


@pytest.fixture
def device(monkeypatch):
    pytest.importorskip("triton")
    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "runs_triton", lambda *_: True)
        monkeypatch.setattr("nmtkit.engine.recorded._FEWEST_ROWS", 4)
        monkeypatch.setattr("nmtkit.engine.neural._GPU_WORKERS", 1)  # The interpreter needs that.
        monkeypatch.setattr(Graphs, "_capture", lambda _, work: (g := StandInGraph(work), g.result))
    else:
        assert backends.runs_triton(backends.resolve_device(DEVICE), "bf16")
    yield DEVICE
    given_up = dict(fallback.failures)  # Or a broken kernel would pass as the reference.
    fallback.failures.clear()
    assert not given_up


@pytest.fixture
def card(device):
    """For what is too slow to interpret, or which the interpreter lacks, such as bfloat16."""
    if device == "cpu":
        pytest.skip("Needs a GPU: run `make test-gpu`.")
    return device


@pytest.fixture
def replays(device, monkeypatch):
    """Gains an item for each graph that is replayed."""
    kind, replayed = StandInGraph if device == "cpu" else torch.cuda.CUDAGraph, []
    replay = kind.replay
    monkeypatch.setattr(kind, "replay", lambda graph: (replayed.append(1), replay(graph)))
    return replayed

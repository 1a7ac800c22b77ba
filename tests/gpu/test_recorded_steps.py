"""The search over recorded steps against the same over the reference on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.inputs import InputFormat, TokenPair
from nmtkit.models.stepping import stepping
from nmtkit.search.interface import Request
from nmtkit.search.search import Search
from nmtkit.search.state import Capacity
from nmtkit.search.token_filter import TokenFilter

END = 1


def requests(count, longest, has_encoder):
    """Some have context, a prefix or phrases."""
    layout = InputFormat(None, [SimpleNamespace(end_id=END)] * 2, [], 3, has_encoder, 16)
    random = np.random.default_rng(count)

    def words(least, most):
        return random.integers(2, 60, random.integers(least, most + 1)).tolist()

    return [
        Request(
            layout,
            TokenPair(words(0, 8), earlier_target=words(0, 3)),
            None,
            limit=int(random.integers(3, longest + 1)),
            prefix=words(1, 2) if number % 3 == 1 else [],
            phrases=[words(1, 1) for _ in range(3 * (number % 5 == 2))],
        )
        for number in range(count)
    ]


def search(build, model, asked, slots, config):
    capacity, size = Capacity.of(slots, 50_000, 16, 90, config), model.config.target_vocab_size
    token_filter = TokenFilter.of([None, None, *[b" word"] * (size - 2)], size, END)
    running = Search(build(model, capacity.entries), token_filter, config, capacity)
    waiting, results = list(enumerate(asked)), {}
    while waiting or running.running:
        while waiting and running.add(*waiting[-1]):
            waiting.pop()
        results.update(running.step())
    return [results[number][0] for number in range(len(asked))]


@pytest.mark.parametrize(
    "settings", [{"positions": "relative"}, {"lead_in_id": 5}, {"encoder_layers": 0}], ids=str
)
def test_recorded_steps_find_what_the_reference_does(device, replays, make_checkpoint, settings):
    from nmtkit.engine.recorded import RecordedSteps
    from nmtkit.kernels.gpu.layers import GpuKernels

    checkpoint = make_checkpoint(
        **{"encoder_layers": 1, "decoder_layers": 1, "heads": 1} | settings
    )
    count, longest, slots = (3, 4, 2) if device == "cpu" else (300, 70, 100)
    asked = requests(count, longest, checkpoint.config.has_encoder)
    config = SearchConfig(beam=2, no_repeat_ngram_size=0 if device == "cpu" else 3)
    found = search(RecordedSteps, checkpoint.model(GpuKernels(device)), asked, slots, config)
    wanted = search(stepping, checkpoint.model(TorchKernels()), asked, slots, config)
    alike = [pair for pair in zip(found, wanted, strict=True) if pair[0].tokens == pair[1].tokens]
    assert replays and len(alike) > 0.98 * count  # Rounding may settle a near tie.
    assert all(own.log_prob == pytest.approx(other.log_prob, 1e-4) for own, other in alike)

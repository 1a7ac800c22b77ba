"""The search on the device against the one on the host."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.cuda import Graphs
from nmtkit.kernels.interface import Lookup
from nmtkit.kernels.reference import TorchHead, TorchKernels
from nmtkit.models.inputs import InputFormat, TokenPair
from nmtkit.models.stepping import stepping
from nmtkit.search import device as device_slots
from nmtkit.search.host import HostSlots
from nmtkit.search.interface import Request
from nmtkit.search.search import Search
from nmtkit.search.state import Capacity
from nmtkit.search.token_filter import TokenFilter

END, SIZE = 1, 12
FORMAT = InputFormat(None, [SimpleNamespace(end_id=END)] * 2, [], 3, True, 16)
# Words, a suffix, a blank, and the bytes of characters of two and three.
SPELLINGS = [None, None, b" a", b" b", b" c", b" d", b"ee", b" ", b"\xc3", b"\xe4", b"\xb8", b"f"]


class Scripted(TorchHead):
    """A model whose logits follow exactly from all the entries that it is told to read."""

    lead_in = (0,)

    def __init__(self, device, entries, favourite):
        self.kernels, self.head = TorchKernels(device), self
        self.cache = np.full(entries, -(10**9))
        self.logits = np.random.default_rng(0).normal(0, 1.5, (1009, SIZE)).astype(np.float32)
        self.logits[:, favourite] += 4 * bool(favourite)
        self.logits[::211] = np.nan

    def admit(self, sources, entries):
        self.cache[entries] = sources.ids

    def step(self, tokens, *lookups):
        ancestors, sources = (Lookup(*map(on_host, lookup)) for lookup in lookups)
        self.cache[ancestors.table[ancestors.rows, ancestors.lengths - 1]] = on_host(tokens)
        digests = 0
        for table, rows, lengths in ancestors, sources:
            places = np.arange(lengths.max())
            read = self.cache[table[rows][:, places]] * (places < lengths[:, None])
            digests += read @ (1 + places**2)
        return self.kernels.tensor(self.logits[digests % len(self.logits)])

    prefill = step

    def __call__(self, states):
        return states


def on_host(indices):
    return indices.numpy(force=True) if isinstance(indices, torch.Tensor) else indices


def search(kind, build, spellings, requests, slots, budget=10_000, **options):
    config = SearchConfig(**options)
    capacity = Capacity.of(slots, budget, 16, 80, config, phrases=False)
    token_filter = TokenFilter.of(spellings, len(spellings), END, unknown_id=0)
    running = Search(build(capacity.entries), token_filter, config, capacity, kind)
    waiting, results = list(enumerate(requests)), {}
    while waiting or running.running:
        while waiting and running.add(*waiting[-1]):
            waiting.pop()
        results.update(running.step())
    return [results[number] for number in range(len(requests))]


@pytest.mark.parametrize("kind", [device_slots.DeviceSlots, HostSlots])
def test_the_smallest_cache_holds_the_longest_request_and_little_more(device, monkeypatch, kind):
    def build(entries):
        assert entries < 1.1 * (16 + 4 * 81)
        return Scripted(device, entries, 0)

    monkeypatch.setattr(Graphs, "run", lambda _, key, work: work())
    asked = [Request(FORMAT, TokenPair([2] * 15), None, 80)] * 2
    for [best] in search(kind, build, SPELLINGS, asked, 2, budget=1, beam=4, min_len=80, prune=0):
        assert len(best.tokens) == 80


def requests(count, longest):
    random = np.random.default_rng(count)

    def words(least, most):
        return random.integers(2, 6, random.integers(least, most + 1)).tolist()

    prefixes = [words(1, 3) if number % 3 == 1 else [] for number in range(count)]
    prefixes[4::9] = [[*[2] * 11, 3]] * len(prefixes[4::9])  # A loop that is asked for is none.
    limits = [max(int(random.integers(1, longest + 1)), len(prefix)) for prefix in prefixes]
    return [
        Request(
            FORMAT,
            TokenPair(words(0, 8), earlier_target=words(0, 3)),
            None,
            *rest,
            exact=n % 5 == 2,
            allows_unknown=n % 2 == 0,
        )
        for n, rest in enumerate(zip(limits, prefixes, strict=True))
    ]


def assert_same(found, wanted):
    assert sum(map(len, wanted)) > len(wanted) / 2
    for own, other in zip(found, wanted, strict=True):
        assert own == [each._replace(log_prob=pytest.approx(each.log_prob, 1e-4)) for each in other]


@pytest.mark.parametrize(
    ("favourite", "options"),
    [
        (0, {"beam": 1}),
        (0, {}),
        (0, {"budget": 1, "prune": 0}),
        (0, {"exact": True, "min_len": 0, "lenpen": 0.0}),
        (0, {"beam": 3, "nbest": 3, "lenpen": 2.0}),
        (END, {"beam": 20, "nbest": 5, "min_len": 2}),
        (2, {"beam": 6, "prune": 5.0, "min_len": 20}),
        (2, {"beam": 1, "min_len": 70}),
        (2, {"raw": True, "no_repeat_ngram_size": 3}),
        (3, {"no_repeat_ngram_size": 1, "beam": 2}),
    ],
)
def test_it_follows_the_same_rules(device, monkeypatch, favourite, options):
    monkeypatch.setattr(Graphs, "run", lambda _, key, work: work())
    monkeypatch.setattr(device_slots, "_FEWEST_POSITIONS", 4)
    monkeypatch.setattr(device_slots, "_FEWEST_ROWS", 2)
    asked = requests(40, max(options.get("min_len", 0), 25))
    found, wanted = (
        search(kind, lambda size: Scripted(device, size, favourite), SPELLINGS, asked, 9, **options)
        for kind in (device_slots.DeviceSlots, HostSlots)
    )
    assert_same(found, wanted)
    if favourite == 2 and "raw" not in options:
        assert any(hypothesis.looped for hypotheses in found for hypothesis in hypotheses)


@pytest.mark.parametrize("settings", [{"positions": "relative"}, {"lead_in_id": 5}])
def test_recorded_steps_find_what_the_reference_does(
    device, replays, make_checkpoint, monkeypatch, settings
):
    from nmtkit.kernels.gpu.layers import GpuKernels

    monkeypatch.setattr(device_slots, "_FEWEST_ROWS", 4)
    checkpoint = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1, **settings)
    spellings = [None, None, *[b" word"] * (checkpoint.config.target_vocab_size - 2)]
    asked, slots = (requests(3, 4), 2) if device == "cpu" else (requests(300, 70), 100)

    def run(kind, kernels):
        model = checkpoint.model(kernels)
        return search(kind, lambda size: stepping(model, size), spellings, asked, slots, beam=2)

    found = run(device_slots.DeviceSlots, GpuKernels(device))
    pairs = zip(found, run(HostSlots, TorchKernels()), strict=True)
    alike = [(own, other) for own, other in pairs if own[0].tokens == other[0].tokens]
    assert replays and len(alike) > 0.98 * len(asked)  # Rounding may settle a near tie.
    assert_same(*zip(*alike, strict=True))

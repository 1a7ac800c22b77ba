from collections import Counter
from dataclasses import replace

import pytest

from nmtkit.data import batches as batching
from nmtkit.data.batches import Batches, Position
from nmtkit.data.manifest import DataFolder


@pytest.fixture
def corpora(data_folder, monkeypatch):
    monkeypatch.setattr(batching, "POOL_PAIRS", 300)
    monkeypatch.setattr(batching, "STRIPES", 16)
    return DataFolder.open(data_folder).corpora


def pairs_of(batch):
    return [(tuple(batch.source[index]), tuple(batch.target[index])) for index in batch.indices]


def all_pairs(split):
    return [(tuple(split.source[index]), tuple(split.target[index])) for index in range(len(split))]


def epoch_from(batches, position):
    """Each batch's position and pairs up to the end of the epoch, and the position after it."""
    taken = []
    while True:
        batch, following, epochs = batches.take(position)
        taken.append((position, pairs_of(batch)))
        position = following
        if epochs.is_integer():
            return taken, position


@pytest.mark.parametrize(("max_tokens", "max_length"), [(200, 999), (10, 999), (10**6, 15)])
@pytest.mark.parametrize("padded", [True, False])
def test_an_epoch_has_each_pair_once_in_batches_that_fit(corpora, max_tokens, max_length, padded):
    taken, _ = epoch_from(Batches(corpora, max_tokens, max_length, 1, padded), Position())
    split = corpora[0].splits["train"]
    everything = all_pairs(split)
    fitting = [pair for pair in everything if max(map(len, pair)) <= max_length]
    assert sorted(pair for _, pairs in taken for pair in pairs) == sorted(fitting)
    for _, pairs in taken:
        lengths = [max(map(len, pair)) for pair in pairs]
        size = len(pairs) * max(lengths) if padded else sum(lengths)
        assert size <= max_tokens or len(pairs) == 1


@pytest.mark.parametrize("padded", [True, False])
def test_batches_are_nearly_full(corpora, padded):
    taken, _ = epoch_from(Batches(corpora, 200, 999, 1, padded), Position())
    assert sum(max(map(len, pair)) for _, pairs in taken for pair in pairs) > 0.85 * 200 * len(
        taken
    )


def test_a_batch_depends_only_on_seed_and_position(corpora):
    batches = Batches(corpora, 200, 999, seed=1)
    first, end = epoch_from(batches, Position())
    second, _ = epoch_from(batches, end)
    for position, pairs in (first + second)[::-7]:
        assert pairs_of(Batches(corpora, 200, 999, seed=1).take(position)[0]) == pairs
    assert first[0][1] != second[0][1]
    assert first[0][1] != pairs_of(Batches(corpora, 200, 999, seed=2).take(Position())[0])


@pytest.mark.parametrize("weights", [(1, 1), (4, 1), (1.5, 2)])
def test_corpora_are_drawn_evenly_by_their_weights(corpora, weights):
    """The second corpus is the first one's validation set; they share no pair."""
    [first] = corpora
    splits = first.splits["train"], first.splits["valid"]
    mixed = [
        replace(first, weight=weight, splits={"train": split})
        for weight, split in zip(weights, splits, strict=True)
    ]
    batches, position, drawn = Batches(mixed, 10**6, 999, seed=1), Position(), Counter()
    for _ in range(4):
        taken, position = epoch_from(batches, position)
        drawn.update(pair for _, pairs in taken for pair in pairs)
    for weight, split in zip(weights, splits, strict=True):
        own = Counter(all_pairs(split))
        assert {drawn[pair] / count for pair, count in own.items()} == {4 * weight / max(weights)}

import numpy as np
import pytest

from nmtkit.engine import forced as module
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.checkpoint import Direction
from nmtkit.models.inputs import TokenPair

PLAIN = Direction("en", "de")


@pytest.fixture
def checkpoint(any_checkpoint):
    return any_checkpoint


def decoder_of(checkpoint, direction=PLAIN):
    return ForcedDecoder(checkpoint.model(TorchKernels()), checkpoint.input_format(direction))


def force(decoder, pairs):
    results = decoder.force(pairs, scores=True, attention=decoder.model.config.attends)
    return sorted(results, key=lambda forced: forced.number)


def test_a_pair_alone_equals_the_pair_in_a_batch(checkpoint, monkeypatch):
    monkeypatch.setattr(module, "BATCH_TOKENS", 60)
    monkeypatch.setattr(module, "SCORED_ROWS", 7)
    random = np.random.default_rng(1)
    lengths = [(5, 9), (0, 3), (70, 2), (4, 0), (12, 12), (1, 1), (9, 20)]
    pairs = [TokenPair(*(random.integers(3, 200, n).tolist() for n in pair)) for pair in lengths]
    decoder = decoder_of(checkpoint)
    for pair, together in zip(pairs, force(decoder, pairs), strict=True):
        [alone] = force(decoder, [pair])
        np.testing.assert_allclose(together.log_probs, alone.log_probs, atol=1e-4)
        if checkpoint.config.attends:
            assert alone.attention.shape[2:] == (len(pair.target) + 1, len(pair.source) + 1)
            np.testing.assert_allclose(together.attention, alone.attention, atol=1e-4)
            if getattr(checkpoint.config, "attention_window", None) != "local-p":
                np.testing.assert_allclose(alone.attention.sum(-1), 1, atol=1e-5)


def test_all_next_tokens_share_a_probability_of_one(checkpoint):
    pairs = [TokenPair([5, 6], [7, token]) for token in range(checkpoint.tokenizers.target.size)]
    results = decoder_of(checkpoint).force(pairs, scores=True)
    assert sum(np.exp(forced.log_probs[1]) for forced in results) == pytest.approx(1, abs=1e-4)


def test_the_prompt_is_read_but_gets_no_columns(checkpoint):
    [prompt] = checkpoint.tokenizers.source.encode(["to German:"])
    prompted = decoder_of(checkpoint, Direction("en", "de", "to German:"))
    [found] = force(prompted, [TokenPair([5, 6], [7, 8])])
    [spelled] = force(
        decoder_of(checkpoint),
        [TokenPair([*prompt, 5, 6], [7, 8])],
    )
    np.testing.assert_array_equal(found.log_probs, spelled.log_probs)
    if checkpoint.config.attends:
        np.testing.assert_array_equal(found.attention, spelled.attention[..., len(prompt) :])

import numpy as np
import pytest

from nmtkit.engine.alignment import MAX_TOKENS, AttentionAligner
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.engine.link_scores import blend_heads
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.text.links import pharaoh


def looking_at(places, sharpness):
    """Attention over four source tokens and the end token."""
    return sharpness * np.eye(5, dtype=np.float32)[places] + (1 - sharpness) / 5


@pytest.mark.parametrize("lower", [[4, 2, 0, 3, 1], [2, 0, 3, 1, 4]], ids=["back", "ahead"])
def test_a_head_is_read_at_the_step_where_it_aligns(lower):
    staring = looking_at([1] * 5, 1)
    attention = np.array(
        [[looking_at(lower, 0.9), staring], [looking_at([2, 0, 3, 1, 4], 0.3)] * 2]
    )
    weights = blend_heads(attention, lexical=looking_at([2, 0, 3, 1], 1)[:, :4])
    assert weights.argmax(axis=1).tolist() == [2, 0, 3, 1]
    assert weights.max(axis=1).min() > 0.85


def test_links_keep_their_pair_and_stay_within_its_words(any_checkpoint):
    if not any_checkpoint.config.attends:
        pytest.skip("Links need attention.")
    pairs = [
        ("The tired guest sees Zoë.", "Der müde Gast sieht 東京 ."),
        ("", "Hallo"),
        ("the", "der"),
        ("the " * (MAX_TOKENS + 1), "der"),
    ]
    model = any_checkpoint.model(Int8Kernels())
    aligner = AttentionAligner(
        ForcedDecoder(model, any_checkpoint.input_format(any_checkpoint.direction()))
    )
    links = list(aligner.word_links(pairs))
    assert list(map(pharaoh, links[1:])) == ["", "0-0", ""]
    assert links[0]
    assert all(source < 5 and target < 6 for source, target in links[0])
    assert list(aligner.word_links(pairs[:1])) == links[:1]

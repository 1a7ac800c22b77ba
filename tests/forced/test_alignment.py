import numpy as np
import pytest

from nmtkit import Translator
from nmtkit.forced.alignment import MAX_TOKENS, pharaoh, token_alignment
from nmtkit.importers.locate import load_model


def looking_at(places, sharpness):
    """Attention over four source tokens and the end token."""
    return sharpness * np.eye(5, dtype=np.float32)[places] + (1 - sharpness) / 5


@pytest.mark.parametrize("lower", [[4, 2, 0, 3, 1], [2, 0, 3, 1, 4]], ids=["back", "ahead"])
def test_a_head_is_read_at_the_step_where_it_aligns(lower):
    staring = looking_at([1] * 5, 1)
    attention = np.array(
        [[looking_at(lower, 0.9), staring], [looking_at([2, 0, 3, 1, 4], 0.3)] * 2]
    )
    weights = token_alignment(attention)
    assert weights.argmax(axis=1).tolist() == [2, 0, 3, 1]
    assert weights.max(axis=1).min() > 0.85


def test_links_keep_their_pair_and_stay_within_its_words(make_checkpoint):
    checkpoint = make_checkpoint()
    aligner = Translator(checkpoint).aligner
    pairs = [
        ("The tired guest sees Zoë.", "Der müde Gast sieht 東京 ."),
        ("", "Hallo"),
        ("Hello", "Hallo"),
        ("the " * (MAX_TOKENS + 1), "der"),
    ]
    links = list(aligner.word_links(pairs))
    assert list(map(pharaoh, links[1:])) == ["", "0-0", ""]
    assert links[0]
    assert all(source < 5 and target < 6 for source, target in links[0])
    assert list(aligner.word_links(pairs[:1])) == links[:1]


def test_t5_links_are_close_to_the_gold_ones(real_data):
    checkpoint = load_model("google-t5/t5-small")
    aligner = Translator(checkpoint, target_lang="fr").aligner
    english, french, gold = (
        (real_data / f"hansards/test.{suffix}").read_text("utf-8").splitlines()
        for suffix in ("en", "fr", "align")
    )
    right = total = 0
    for links, line in zip(
        aligner.word_links(zip(english, french, strict=True)), gold, strict=True
    ):
        found = set(pharaoh(links).split())
        sure = {link for link in line.split() if "-" in link}
        right += len(found & sure) + len(found & set(line.replace("?", "-").split()))
        total += len(found) + len(sure)
    error_rate = 100 * (1 - right / total)
    print(f"Alignment error rate: {error_rate:.1f}")
    assert error_rate < 10

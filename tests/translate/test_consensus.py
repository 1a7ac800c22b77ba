import pytest
from sacrebleu import sentence_chrf

from nmtkit.translate.results import agreements


def test_agreements_are_sacrebleus_mean_chrf():
    texts = [
        "ganz anders",
        "der rote Hund",
        "der rote Hund bellt",
        "der Hund bellt",
        "Ha",
        "",
        "犬",
    ]
    means = [sum(sentence_chrf(a, [b]).score for b in texts) / len(texts) for a in texts]
    assert agreements(texts) == pytest.approx(means)
    assert means.index(max(means)) == 2

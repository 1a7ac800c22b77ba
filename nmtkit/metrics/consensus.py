"""Minimum Bayes risk: the translation that agrees most with the others."""

from collections.abc import Sequence
from functools import cache


def agreements(texts: Sequence[str]) -> list[float]:
    """Each text's mean chrF, with each text in turn as the reference."""
    from sacrebleu.metrics import CHRF

    metric = CHRF()

    @cache
    def chrf(hypothesis: str, reference: str) -> float:
        return metric.sentence_score(hypothesis, [reference]).score

    return [sum(chrf(text, other) for other in texts) / len(texts) for text in texts]

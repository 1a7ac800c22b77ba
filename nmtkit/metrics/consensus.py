"""Minimum Bayes risk: the translation that agrees most with the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Those of sacreBLEU's chrF.
_ORDERS, _BETA = 6, 2


def agreements(texts: Sequence[str]) -> list[float]:
    """Each text's mean chrF, with each text in turn as the reference."""
    letters = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        counts = _ngram_counts(letters, order)
        totals = counts.sum(axis=1)
        matches = np.array([np.minimum(row, counts).sum(axis=1) for row in counts])
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals, totals) > 0
    weighted = (_BETA**2 * precision + recall) * orders
    scores = 100 * (1 + _BETA**2) * precision * recall / np.maximum(weighted, 1e-30)
    return scores.mean(axis=1).tolist()


def _ngram_counts(texts: Sequence[str], order: int) -> NDArray[np.int64]:
    """[texts, distinct n-grams of characters]"""
    columns: dict[str, int] = {}
    ngrams = ([text[at : at + order] for at in range(len(text) - order + 1)] for text in texts)
    rows = [[columns.setdefault(ngram, len(columns)) for ngram in own] for own in ngrams]
    return np.array([np.bincount(np.array(row, int), minlength=len(columns)) for row in rows])

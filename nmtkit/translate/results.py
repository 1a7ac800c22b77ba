"""Translations with their scores, and how those of sentences add up to those of a line."""

import heapq
import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.translation import SearchConfig
from nmtkit.text.languages import sentence_separator
from nmtkit.translate.segmentation import SplitText

# Those of sacreBLEU's chrF.
_ORDERS, _BETA = 6, 2


class Translation(NamedTuple):
    """Of a sentence or a line. Text that needed no model has no tokens and scores zero."""

    text: str
    score: float = 0.0  # What the search ranks by: log_prob over the length to the power lenpen.
    log_prob: float = 0.0
    tokens: int = 0  # With end tokens.
    suspicions: tuple[str, ...] = ()
    links: tuple[tuple[int, int], ...] = ()  # Source and target words, from 0, if asked for.
    repaired: int = 0  # Sentences that failed a check at first, and now pass all.
    passed_through: int = 0  # Sentences that were in the target language already.

    @property
    def confidence(self) -> float:
        """The geometric mean of the tokens' probabilities."""
        return math.exp(self.log_prob / self.tokens) if self.tokens else 1.0


def ranked_translations(
    split: SplitText, choices: list[list[Translation]], language: str, config: SearchConfig
) -> list[Translation]:
    """The `nbest` of a line, from the `choices` for each of its sentences."""
    if config.candidates == 1:
        return [_join(split, [own[0] for own in choices], language)]
    if config.mbr:
        choices = list(map(_by_agreement, choices))
    if config.mbr or config.sampling:
        ranks = range(config.nbest)
        combinations = [[own[min(rank, len(own) - 1)] for own in choices] for rank in ranks]
    else:
        combinations = _best_combinations(choices, config.nbest)
    translations = [_join(split, parts, language) for parts in combinations]
    # Readers of n-best lists count on equally many entries for every line.
    return translations + translations[-1:] * (config.nbest - len(translations))


def _best_combinations(
    choices: Sequence[Sequence[Translation]], count: int
) -> list[list[Translation]]:
    """The `count` best ways to take one translation of each sentence."""
    # Each combination is a linked list of (last choice, the ones before), so that none is copied.
    best: list[tuple[float, tuple]] = [(0.0, ())]
    for options in choices:
        longer = ((total + new.score, (new, linked)) for total, linked in best for new in options)
        best = heapq.nlargest(count, longer, key=lambda entry: entry[0])
    combinations = []
    for _, linked in best:
        parts = []
        while linked:
            part, linked = linked
            parts.append(part)
        combinations.append(parts[::-1])
    return combinations


def _join(split: SplitText, parts: Sequence[Translation], target_language: str) -> Translation:
    """A line's translation from one for each of its sentences."""
    gaps = split.gaps
    if len(parts) == 1 and not gaps[0] and not gaps[1] and not (split.rewrite or split.suspicions):
        return parts[0]
    usual = sentence_separator(target_language)
    between = (usual if gap in ("", " ") else gap for gap in gaps[1:-1])
    target_gaps = [gaps[0], *between, gaps[-1]] if parts else gaps
    texts = [part.text for part in parts]
    links: tuple[tuple[int, int], ...] = ()
    if any(part.links for part in parts):
        originals = [sentence.original for sentence in split.sentences]
        offsets = zip(_first_words(gaps, originals), _first_words(target_gaps, texts), strict=True)
        shifted = zip(parts, offsets, strict=True)
        links = tuple(sorted({(i + s, j + t) for part, (s, t) in shifted for i, j in part.links}))
    text = "".join(map(str.__add__, target_gaps, [*texts, ""]))
    return Translation(
        split.rewrite(text) if split.rewrite else text,
        sum(part.score for part in parts),
        sum(part.log_prob for part in parts),
        sum(part.tokens for part in parts),
        tuple(dict.fromkeys(chain(split.suspicions, *(part.suspicions for part in parts)))),
        links,
        sum(part.repaired for part in parts),
        split.passed_through,
    )


def _first_words(gaps: Sequence[str], texts: Sequence[str]) -> list[int]:
    """The number, in the whole line, of the word in which each text begins."""
    firsts, count, in_word = [], 0, False
    for gap, text in zip(gaps, texts, strict=False):
        for piece in gap, text:
            continues = in_word and bool(re.match(r"\S", piece))
            first, count = count - continues, count - continues + len(piece.split())
            in_word = not piece[-1].isspace() if piece else in_word
        firsts.append(first)
    return firsts


def _by_agreement(translations: list[Translation]) -> list[Translation]:
    scores = agreements([translation.text for translation in translations])
    ranks = [
        (bool(each.suspicions), -score) for each, score in zip(translations, scores, strict=True)
    ]
    return [translations[n] for n in sorted(range(len(ranks)), key=ranks.__getitem__)]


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

"""Which source words each target word translates, by one model or one for each direction.

Axes are those of `engine.forced`.
"""

import codecs
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from nmtkit.config.scoring import AlignmentConfig
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.engine.link_scores import LinkScorer, link_probabilities
from nmtkit.kernels.interface import Floats
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_weighed_blocks
from nmtkit.text.lines import normalize
from nmtkit.text.links import HEURISTICS, Link
from nmtkit.text.tokenizer import Tokenizer

# "readable" is words with their closing punctuation apart, and subwords in unspaced scripts.
Grain = Literal["words", "subwords", "readable"]
LONGEST_WORD = 30
CACHED_WORDS = 1 << 15


class TokenGroup(NamedTuple):
    text: str
    ids: Sequence[int]


def tokens_of(units: Sequence[TokenGroup]) -> list[int]:
    return [token for unit in units for token in unit.ids]


class TokenGrouper:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._alone = lru_cache(CACHED_WORDS)(self._word)

    def words(self, line: str) -> list[TokenGroup]:
        words = list(map(self._alone, normalize(line).split()))
        [whole], apart = self.tokenizer.encode([line]), tokens_of(words)
        # SentencePiece encodes a word the same alone; truecasing may change the ids, and Moses
        # rules even their number. The line's own ids are used whenever they can be dealt out.
        if whole == apart or len(whole) != len(apart):
            return words
        ids = iter(whole)
        return [TokenGroup(word.text, list(islice(ids, len(word.ids)))) for word in words]

    def divide(self, words: list[TokenGroup], grain: Grain) -> list[TokenGroup]:
        if grain == "words":
            return words
        divide = self._subwords if grain == "subwords" else self._readable
        return [unit for word in words for unit in divide(word)]

    def token_ends(self, words: list[TokenGroup]) -> list[float]:
        """How far into the line each token reaches, in words, whatever the tokenizer."""
        ends: list[float] = []
        spellings = self.tokenizer.spellings()
        for place, word in enumerate(words):
            sizes = list(accumulate(len(spellings[token] or b"?") for token in word.ids))
            ends += (place + size / sizes[-1] for size in sizes)
        return ends

    def _word(self, text: str) -> TokenGroup:
        # A tokenizer may erase a word, such as a zero-width space, which must keep its place.
        return TokenGroup(text, self.tokenizer.encode([text])[0] or [self.tokenizer.unknown_id])

    def _readable(self, word: TokenGroup) -> list[TokenGroup]:
        subwords = self._subwords(word)
        if _is_unspaced(word.text):
            return subwords
        marks: list[TokenGroup] = []
        for text, ids in reversed(subwords[1:]):
            is_mark = all(unicodedata.category(character)[0] == "P" for character in text)
            if not (is_mark and word.text[1:].endswith(text)):
                break
            word = TokenGroup(word.text.removesuffix(text), word.ids[: -len(ids)])
            marks.insert(0, TokenGroup(text, ids))
        return [word, *marks]

    def _subwords(self, word: TokenGroup) -> list[TokenGroup]:
        """Bytes join until they spell a character; a lone word marker joins what follows."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        units, text, ids = [], "", []
        for token in word.ids:
            if (spelling := self.tokenizer.spellings()[token]) is None:
                return [word]
            text += decoder.decode(spelling).strip()
            ids.append(token)
            if text and not decoder.getstate()[0]:
                units.append(TokenGroup(text, ids))
                text, ids = "", []
        return [word] if ids else units


def _is_unspaced(word: str) -> bool:
    wide_letters = (c.isalpha() and unicodedata.east_asian_width(c) == "W" for c in word)
    return len(word) > LONGEST_WORD or any(wide_letters)


# On either side of a pair. The attention of all heads is held at once.
MAX_TOKENS = 1024
# Pairs are sorted into batches together until their maps have this many cells.
WINDOW_CELLS = 1 << 18
# A link is kept if it is likelier than not.
THRESHOLD = 0.5

Sides = tuple[list[TokenGroup], list[TokenGroup]]  # Source and target.


class TokenLinks(NamedTuple):
    """What the models made of a pair: nothing, if a side is empty or has over MAX_TOKENS."""

    texts: tuple[str, str]
    words: Sides
    evidence: tuple[Floats, ...] = ()  # [T - 1, S - 1] from each direction.
    attention: Floats | None = None  # [L, H, T, S]
    log_probs: Floats | None = None  # [T]


class Alignment(NamedTuple):
    texts: tuple[str, str]
    units: Sides
    links: list[Link]
    weights: Floats | None = None  # [target units, source units], from 0 to 1.
    log_probs: Floats | None = None  # [target units]


class AttentionAligner:
    def __init__(
        self,
        decoder: ForcedDecoder,
        reverse: ForcedDecoder | None = None,
        config: AlignmentConfig | None = None,
    ) -> None:
        self._scorer, self._config = LinkScorer(decoder), config or AlignmentConfig()
        self._source, self._target = map(TokenGrouper, decoder.format.tokenizers)
        self._reverse = AttentionAligner(reverse) if reverse else None

    def token_weights(self, pair: TokenPair) -> Floats | None:
        """[target tokens, source tokens], a row summing to 1; None if the pair does not fit."""
        if not _fits(pair):
            return None
        [(_, evidence)] = self._scorer.link_scores([pair], scores=False)
        return _shares(link_probabilities(evidence))

    def character_weights(self, source: str, target: str) -> Floats | None:
        """[target characters, source characters]; None if the pair cannot be aligned."""
        [found] = self.read([(source, target)])
        alignment = self.align(found, "subwords")
        if alignment.weights is None:
            return None
        weights = np.zeros((len(target), len(source)), np.float32)
        (columns, column_units), (rows, row_units) = map(_owners, found.texts, alignment.units)
        shares = _shares(alignment.weights)[np.ix_(row_units, column_units)]
        weights[np.ix_(rows, columns)] = shares / np.bincount(column_units)[column_units]
        return weights

    def word_links(self, pairs: Iterable[tuple[str, str]]) -> Iterator[list[Link]]:
        """For each source and target text, links between their whitespace-separated words."""
        return (self.align(found, "words").links for found in self.read(pairs))

    def read(self, pairs: Iterable[tuple[str, str]], scores: bool = False) -> Iterator[TokenLinks]:
        unread = (
            TokenLinks((s, t), (self._source.words(s), self._target.words(t))) for s, t in pairs
        )
        for window in in_weighed_blocks(unread, _cells, WINDOW_CELLS):
            yield from self._read_window(window, scores)

    def align(self, found: TokenLinks, grain: Grain) -> Alignment:
        source, target = found.words
        units = self._source.divide(source, grain), self._target.divide(target, grain)
        if found.attention is None:
            return Alignment(found.texts, units, [])
        if self._config.layer:
            weights = _own_attention(found.attention, self._config, units)
            links = {(column, row) for row, column in enumerate(weights.argmax(axis=1).tolist())}
        else:
            weights = _weigh(np.mean(found.evidence, axis=0), units)
            links = _likely(weights)
        if combine := HEURISTICS.get(self._config.symmetrize or ""):
            links = combine(*(_likely(_weigh(each, units)) for each in found.evidence))
        log_probs = None if found.log_probs is None else _sum(found.log_probs[:-1], units[1])
        return Alignment(found.texts, units, sorted(links), weights, log_probs)

    def _read_window(self, window: list[TokenLinks], scores: bool) -> list[TokenLinks]:
        pairs = [TokenPair(tokens_of(each.words[0]), tokens_of(each.words[1])) for each in window]
        places = [place for place, pair in enumerate(pairs) if _fits(pair)]
        for forced, evidence in self._scorer.link_scores(
            [pairs[place] for place in places], scores
        ):
            texts, words, *_ = window[place := places[forced.number]]
            window[place] = TokenLinks(
                texts, words, (evidence,), forced.attention, forced.log_probs
            )
        if self._reverse:
            backward = self._reverse.read(window[place].texts[::-1] for place in places)
            for place, other in zip(places, backward, strict=True):
                window[place] = self._joined(window[place], other, self._reverse)
        return window

    def _joined(
        self, own: TokenLinks, other: TokenLinks, reverse: "AttentionAligner"
    ) -> TokenLinks:
        """With the other direction's evidence, moved to this model's tokens."""
        if not other.evidence:
            return TokenLinks(own.texts, own.words)
        evidence = other.evidence[0].T
        if own.words != other.words[::-1]:
            columns = _counterparts(self._source, own.words[0], reverse._target, other.words[1])
            rows = _counterparts(self._target, own.words[1], reverse._source, other.words[0])
            evidence = evidence[np.ix_(rows, columns)]
        return own._replace(evidence=(*own.evidence, evidence))


def _cells(found: TokenLinks) -> int:
    return prod(len(tokens_of(side)) + 8 for side in found.words)  # Blank lines count too.


def _weigh(evidence: Floats, units: Sides) -> Floats:
    """Two units' links add up, with a discount, since long words gather more stray weight."""
    columns, rows = (np.array([len(unit.ids) for unit in side], np.float32) for side in units)
    weights = _sum_blocks(link_probabilities(evidence), units)
    return np.minimum(weights / np.sqrt(np.minimum.outer(rows, columns)), 1)


def _likely(weights: Floats) -> set[Link]:
    return {(column, row) for row, column in np.argwhere(weights > THRESHOLD).tolist()}


def chosen_attention(attention: Floats, config: AlignmentConfig) -> Floats:
    """[L, H, T, S] to [T - 1, S]: the layer and head asked for, or the mean of all."""
    heads = attention[config.layer - 1] if config.layer else attention.mean(axis=0)
    chosen = heads[config.head - 1] if config.head else heads.mean(axis=0)
    return chosen[1:] if config.step == "reading" else chosen[:-1]


def _own_attention(attention: Floats, config: AlignmentConfig, units: Sides) -> Floats:
    weights = _sum_blocks(chosen_attention(attention, config)[:, :-1], units)
    weights /= [[len(row.ids)] for row in units[1]]
    return weights


def _counterparts(
    grouper: TokenGrouper,
    words: list[TokenGroup],
    other: TokenGrouper,
    others_words: list[TokenGroup],
) -> np.ndarray:
    """For each token, the other tokenizer's token that covers its middle."""
    ends = np.array([0, *grouper.token_ends(words)])
    return np.searchsorted(other.token_ends(others_words), (ends[:-1] + ends[1:]) / 2)


def _owners(text: str, units: Sequence[TokenGroup]) -> tuple[np.ndarray, np.ndarray]:
    """Where the text's visible characters are, and the unit that each belongs to."""
    places = np.flatnonzero([not character.isspace() for character in text])
    owners = np.repeat(np.arange(len(units)), [len(unit.text) for unit in units])
    # A tokenizer that rewrites text can leave the two a few characters apart.
    return places, owners[np.arange(len(places)) * len(owners) // len(places)]


def _fits(pair: TokenPair) -> bool:
    return all(0 < len(side) <= MAX_TOKENS for side in pair[:2])


def _shares(weights: Floats) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


def _sum_blocks(values: Floats, units: Sides) -> Floats:
    return _sum(_sum(values.T, units[0]).T, units[1])


def _sum(values: Floats, units: Sequence[TokenGroup]) -> Floats:
    """From a row for each token to a row for each unit."""
    return np.add.reduceat(values, [0, *accumulate([len(unit.ids) for unit in units[:-1]])])

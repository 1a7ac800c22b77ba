"""Which training pairs are dropped or held out, as decided on a sample of the corpus."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import numpy as np

from nmtkit.config.preparation import MAX_CHARACTERS, MAX_HOLDOUT, MAX_SUBWORDS, CorpusConfig
from nmtkit.data.shards import Integers
from nmtkit.errors import counted
from nmtkit.prepare.corpora import Pair
from nmtkit.prepare.sampling import Sample
from nmtkit.text.lines import normalize
from nmtkit.text.tokenizer import Tokenizer

# Tokens allowed beyond the ratio, so that short pairs such as "Thanks", "Je vous remercie" pass.
_RATIO_SLACK = 4
_PROBE_PAIRS = 2000

logger = logging.getLogger(__name__)


class PairStatus(IntEnum):
    KEPT = 0
    HELD_OUT = 1
    EMPTY = 2
    TOO_LONG = 3
    MISMATCHED = 4


class PairFilter(NamedTuple):
    max_length: int
    max_ratio: float
    usual_ratio: float  # Target tokens for each source token, which depends on the languages.
    held_out: tuple[frozenset[str], ...] = ()  # For each column, the lines to leave out.

    def classify(
        self, source: Integers, target: Integers, columns: Iterable[Sequence[str]] = ()
    ) -> Integers:
        """The status of each pair, from its lengths in tokens and its lines."""
        balance = self.usual_ratio**0.5
        shorter, longer = np.sort([source * balance, target / balance], axis=0)
        statuses = np.select(
            [
                shorter == 0,
                np.maximum(source, target) > self.max_length,
                (longer - _RATIO_SLACK) / self.max_ratio > shorter,
            ],
            [PairStatus.EMPTY, PairStatus.TOO_LONG, PairStatus.MISMATCHED],
            PairStatus.KEPT,
        )
        for held_out, lines in zip(self.held_out, columns, strict=False):
            statuses[[normalize(line) in held_out for line in lines]] = PairStatus.HELD_OUT
        return statuses

    @property
    def reasons(self) -> dict[PairStatus, str]:
        return {
            PairStatus.EMPTY: "with an empty side",
            PairStatus.TOO_LONG: f"of over {self.max_length} tokens (--max-length)",
            PairStatus.MISMATCHED: f"of mismatched lengths (--max-ratio {self.max_ratio:g})",
        }


def fit_filter(
    sample: Sample,
    lengths_of: Callable[[list[Pair]], list[Integers]],
    tokenizer: Tokenizer,
    config: CorpusConfig,
) -> tuple[PairFilter, list[Pair]]:
    """A length filter fitted to random pairs of the sample, and the pairs to hold out."""
    sources, *_ = columns = sample.columns()
    # What one language pair holds out is lost to the others too, so they share the default.
    default = math.ceil(min(sample.rows_seen // 20, MAX_HOLDOUT) / len(config.language_pairs))
    wanted = default if config.holdout is None else config.holdout
    order = np.random.default_rng(0).permutation(len(sources))[: _PROBE_PAIRS + 2 * wanted]
    probe: list[Pair] = [tuple(column[index] for column in columns) for index in order]
    source, target = lengths_of(probe)
    whole = (source > 0) & (target > 0)
    usual_ratio = float(np.median(target[whole] / source[whole])) if whole.any() else 1.0
    spellings = filter(None, tokenizer.spellings())
    by_character = all(len(text.decode("utf-8", "replace")) == 1 for text in spellings)
    max_length = config.max_length or (MAX_CHARACTERS if by_character else MAX_SUBWORDS)
    by_length = PairFilter(max_length, config.max_ratio, usual_ratio)
    candidates = compress(probe, by_length.classify(source, target) == PairStatus.KEPT)
    if config.images:
        return by_length, _hold_out_pictures(candidates, columns, wanted)
    held_out = _hold_out(candidates, sources, wanted)
    if config.context and held_out:
        logger.info("Held-out pairs have no context. To validate with it, give --validpref.")
        held_out = [(*pair, str(number)) for number, pair in enumerate(held_out, 1)]
    return by_length, held_out


def held_out_lines(pairs: list[Pair], config: CorpusConfig) -> tuple[frozenset[str], ...]:
    """What training must leave out of each column, for the pairs of all languages."""
    logger.info(
        f"No --validpref: {counted(len(pairs), 'training pair')} "
        f"{'is' if len(pairs) == 1 else 'are'} held out for validation, and any repeats left out."
        if pairs
        else "No --validpref and no pairs held out: training will not be validated."
    )
    if config.images:
        return frozenset(), frozenset(), frozenset(pair[2] for pair in pairs)
    # Another language pair may hold the same sentences, on either side.
    sides = 2 if config.language_pairs[1:] else 1
    return (frozenset(line for pair in pairs for line in pair[:sides]),) * sides if pairs else ()


def _hold_out(candidates: Iterable[Pair], sources: list[str], wanted: int) -> list[Pair]:
    """Choose pairs with distinct sources, rare ones first, since all repeats leave training."""
    if not wanted:
        return []
    repeats = Counter(sources)
    spare = min(max(wanted, len(sources) // 10), len(sources) // 2)
    chosen: dict[str, Pair] = {}
    for pair in sorted(candidates, key=lambda pair: repeats[pair[0]]):
        if len(chosen) < wanted and pair[0] not in chosen and repeats[pair[0]] <= spare:
            chosen[pair[0]] = pair
            spare -= repeats[pair[0]]
    return list(chosen.values())


def _hold_out_pictures(
    candidates: Iterable[Pair], columns: list[list[str]], wanted: int
) -> list[Pair]:
    """Choose some pictures with all their lines, so that no held-out picture is trained on."""
    lines, chosen, count = Counter(columns[2]), set(), 0
    for *_, picture in candidates:
        leaves_half = 2 * (count + lines[picture]) <= len(columns[2])
        if count < wanted and picture not in chosen and leaves_half:
            chosen.add(picture)
            count += lines[picture]
    return [row for row in zip(*columns, strict=True) if row[2] in chosen]

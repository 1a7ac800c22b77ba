"""What a sample of a corpus settles: which pairs are dropped, and which held out."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from nmtkit.config.preparation import MAX_HOLDOUT, CorpusConfig
from nmtkit.errors import counted
from nmtkit.prepare.encoding import PairEncoder
from nmtkit.prepare.filtering import LengthFilter, Verdict
from nmtkit.prepare.parallel_text import Pair
from nmtkit.prepare.sampling import Sample
from nmtkit.text.tokenizer import Tokenizers

_PROBE_PAIRS = 2000

logger = logging.getLogger(__name__)


class Selection(NamedTuple):
    filter: LengthFilter
    held_out: list[Pair]

    @classmethod
    def of(cls, sample: Sample, tokenizers: Tokenizers, config: CorpusConfig) -> Self:
        sources, *_ = columns = sample.columns()
        wanted = _holdout_size(sample.rows_seen, config)
        order = np.random.default_rng(0).permutation(len(sources))[: _PROBE_PAIRS + 2 * wanted]
        probe: list[Pair] = [tuple(column[index] for column in columns) for index in order]
        source, target, *_ = PairEncoder(tokenizers, captions=config.captions)(probe)
        length_filter = LengthFilter.fit(source.lengths, target.lengths, tokenizers.target, config)
        sound = length_filter.judge(source.lengths, target.lengths) == Verdict.KEPT
        candidates = (probe[index] for index in np.flatnonzero(sound))
        if config.images:
            return cls(length_filter, _hold_out_pictures(candidates, columns, wanted))
        held_out = _hold_out(candidates, sources, wanted)
        if config.context and held_out:
            logger.info("Held-out pairs have no context. To validate with it, give --validpref.")
            held_out = [(*pair, str(number)) for number, pair in enumerate(held_out, 1)]
        return cls(length_filter, held_out)


def report_holdout(count: int) -> None:
    logger.info(
        f"No --validpref: {counted(count, 'training pair')} "
        f"{'is' if count == 1 else 'are'} held out for validation, and any repeats left out."
        if count
        else "No --validpref and no pairs held out: training will not be validated."
    )


def _holdout_size(total: int, config: CorpusConfig) -> int:
    # What one language pair holds out is lost to the others too, so they share the default.
    default = math.ceil(min(total // 20, MAX_HOLDOUT) / len(config.language_pairs))
    return default if config.holdout is None else config.holdout


def _hold_out(candidates: Iterable[Pair], sources: list[str], wanted: int) -> list[Pair]:
    """Pairs with distinct sources. Their repeats leave training too, so rare ones come first."""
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
    """Some pictures with all their lines, so that none of them is trained on."""
    lines, chosen, count = Counter(columns[2]), set(), 0
    for *_, picture in candidates:
        if (
            count < wanted
            and picture not in chosen
            and 2 * (count + lines[picture]) <= lines.total()
        ):
            chosen.add(picture)
            count += lines[picture]
    return [row for row in zip(*columns, strict=True) if row[2] in chosen]

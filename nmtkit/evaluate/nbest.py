"""Moses n-best lists: `sentence ||| translation ||| features ||| total`, and any further fields."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.scoring import ForcedConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.evaluate.scorer import PairScore
from nmtkit.text.lines import input_name, read_lines

# An empty translation may have one space between its separators, or two.
_SEPARATOR = re.compile(r"(?<= )\|\|\|(?= |$)")
_EXAMPLE = "0 ||| a translation ||| features ||| -1.5"


class NbestEntry(NamedTuple):
    sentence: int  # The source's line, from 0.
    source: str
    fields: list[str]  # With their spaces, so that what is not changed is written as it was read.
    total: float

    @property
    def translation(self) -> str:
        return self.fields[1].strip().replace("&#124;", "|")


def read_nbest(path: Path | None, source: Path, encoding: str) -> Iterator[NbestEntry]:
    """Each entry with its source. Every source line must have entries, in order."""
    name, sources = input_name(path), read_lines(source, encoding)
    current, text = -1, None
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        sentence, fields, total = _parse(line, f"{name}, line {number}")
        if sentence == current + 1:
            current, text = sentence, next(sources, None)
        elif sentence != current:
            raise NmtkitError(
                f"{name}, line {number}: sentence {sentence:,} comes where {current + 1:,} is "
                "due. Each source line needs entries, in order and numbered from 0."
            )
        if text is None:
            raise NmtkitError(
                f"{name}, line {number}: there is no sentence {sentence:,}, counting from 0, in "
                f"the {counted(current, 'line')} of {input_name(source)}. Give its own source."
            )
        yield NbestEntry(sentence, text, fields, total)
    if left := sum(1 for _ in sources):
        raise NmtkitError(
            f"{name} has entries for {counted(current + 1, 'sentence')}, and {input_name(source)} "
            f"has {counted(current + 1 + left, 'line')}. Give the whole list and its own source."
        )


def _parse(line: str, place: str) -> tuple[int, list[str], float]:
    fields = _SEPARATOR.split(line)
    try:
        sentence, total = int(fields[0]), float(fields[3])
        if sentence < 0 or math.isnan(total):
            raise ValueError
    except (IndexError, ValueError):
        raise NmtkitError(
            f"{place}: this is not an n-best entry such as `{_EXAMPLE}`. "
            "For plain translations, leave out --nbest."
        ) from None
    return sentence, fields, total


def rerank(
    entries: Iterable[NbestEntry], scores: Iterable[PairScore], config: ForcedConfig
) -> Iterator[str]:
    """The list's lines with the scores as a feature, or only each best translation."""
    rescored = (_with_score(*each, config) for each in zip(entries, scores, strict=True))
    for _, group in groupby(rescored, lambda entry: entry.sentence):
        ranked = list(group)
        if config.weight or config.best:
            ranked.sort(key=lambda entry: -entry.total)
        lines = [ranked[0].translation] if config.best else ("|||".join(e.fields) for e in ranked)
        yield from (line + "\n" for line in lines)


def _with_score(entry: NbestEntry, score: PairScore, config: ForcedConfig) -> NbestEntry:
    fields, total = list(entry.fields), entry.total
    if f"{config.feature}=" in fields[2].split() and not config.best:
        raise NmtkitError(
            f"The list already has a feature {config.feature}. Name the new one with --feature."
        )
    fields[2] = f"{fields[2].rstrip()} {config.feature}= {score.log_prob:.4f} "
    if config.weight:
        kept = (1 - config.weight) * total if config.weight < 1 else 0.0
        total = kept + config.weight * (score.log_prob / max(score.tokens, 1) ** config.lenpen)
        fields[3] = f" {total:.4f}" + (" " if len(fields) > 4 else "")
    return entry._replace(fields=fields, total=total)

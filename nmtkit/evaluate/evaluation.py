"""Several systems' translations of one test set, counted once and then scored on any lines."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from nmtkit.config.scoring import ScoreConfig
from nmtkit.evaluate.metrics import (
    Score,
    Statistics,
    add_up,
    count,
    sample_of,
    select,
    summarize,
    value_of,
)

_SUBWORD_MARK = re.compile("\\w@@ |(?:^| )\u2581")
_FEWEST_SIGNS = 3

notices = logging.getLogger(__name__)


class Texts(NamedTuple):
    """Line N of each list belongs with line N of the others. Lines are numbered from 0."""

    systems: dict[str, list[str]]
    references: list[list[str]]
    sources: list[str] | None = None
    documents: list[str] | None = None  # The name of each line's document.

    @property
    def lines(self) -> int:
        return len(next(iter(self.systems.values())))

    @property
    def blank_references(self) -> list[list[int]]:
        """For each reference, its lines with no text."""
        return [[n for n, line in enumerate(own) if not line.strip()] for own in self.references]

    def references_of(self, line: int) -> list[str]:
        return [reference[line] for reference in self.references]

    def source_of(self, line: int) -> str | None:
        return self.sources[line] if self.sources else None


class Evaluation:
    def __init__(self, texts: Texts, metrics: Sequence[str], config: ScoreConfig) -> None:
        self.texts = texts
        specs = select(metrics, config, texts.references[0])
        self.specs = {spec.name: spec for spec in specs}
        if "bleu" in metrics and config.tokenize != "none":
            _notice_tokenized_text(texts)
        segments = list(zip(*texts.systems.values(), *texts.references, strict=True))
        counted = count(specs, segments, len(texts.systems), config.cores)
        self.statistics: dict[str, dict[str, Statistics]] = {
            metric: dict(zip(texts.systems, systems, strict=True))
            for metric, systems in zip(metrics, counted, strict=True)
        }

    def score(self, metric: str, system: str) -> Score:
        statistics = self.statistics[metric][system]
        return summarize(self.specs[metric], statistics, len(self.texts.references))

    def value_on(self, metric: str, system: str, lines: Sequence[int]) -> float | None:
        """What scoring those lines alone would give."""
        rows = map(self.statistics[metric][system].__getitem__, lines)
        return value_of(self.specs[metric], add_up(rows)) if lines else None

    def sentence_values(self, metric: str, system: str) -> list[float]:
        spec = self.specs[metric]._replace(for_sentences=True)
        return [value_of(spec, counts) for counts in self.statistics[metric][system]]


def _notice_tokenized_text(texts: Texts) -> None:
    named = [(repr(name), lines) for name, lines in texts.systems.items()]
    named.append(("the references", texts.references[0]))
    if tokenized := [name for name, lines in named if _looks_tokenized(sample_of(lines))]:
        notices.info(
            f"The text of {' and '.join(tokenized)} looks tokenized, so its BLEU cannot be "
            "compared with published figures. Detokenize it, or, if all of it is tokenized "
            "on purpose, add --tokenize none."
        )


def _looks_tokenized(lines: Sequence[str]) -> bool:
    stops = [line for line in map(str.rstrip, lines) if line.endswith((".", "。"))]
    loose_stops = sum(line.endswith((" .", " 。")) for line in stops)
    in_subwords = sum(bool(_SUBWORD_MARK.search(line)) for line in lines)
    return loose_stops >= max(_FEWEST_SIGNS, len(stops) / 2) or in_subwords >= _FEWEST_SIGNS

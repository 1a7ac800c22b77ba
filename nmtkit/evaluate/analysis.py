"""Several systems' translations of one test set, counted once and then scored on any lines.

Each part is imported and computed at its first use, so that a plain score stays quick.
"""

import logging
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from nmtkit.config.scoring import AnalysisConfig
from nmtkit.evaluate.inputs import Texts
from nmtkit.evaluate.metrics import (
    add_up,
    count,
    sample_of,
    select,
    summarize,
    unspaced_language,
    value_of,
)

if TYPE_CHECKING:
    from nmtkit.evaluate.significance import Estimate

PERCENTILES = (5, 25, 50, 75, 95)
# Sentences are ranked by it: a short line often shares no n-gram of words with a good reference.
RANKING_METRIC = "chrf"
_LOWER_IS_BETTER = {"ter"}
_SUBWORD_MARK = re.compile("\\w@@ |(?:^| )\u2581")
_FEWEST_SIGNS = 3

logger = logging.getLogger(__name__)


class ScoredSentence(NamedTuple):
    line: int  # From 0.
    values: dict[str, float]
    faults: list[str]

    @property
    def rank_value(self) -> float:
        return self.values[RANKING_METRIC]


class Distribution(NamedTuple):
    sentences: int
    percentiles: dict[str, dict[int, float]]  # For each metric.
    very_bad: int
    faults: dict[str, int | None]  # None where it takes the source to tell.
    very_bad_share: float


class LengthBucket(NamedTuple):
    shortest: int
    longest: int | None
    lines: list[int]

    @property
    def label(self) -> str:
        return f"{self.shortest}+" if self.longest is None else f"{self.shortest}-{self.longest}"


class Analysis:
    """Results are keyed by system, then by metric. `ranks_sentences` adds RANKING_METRIC."""

    def __init__(
        self, texts: Texts, metrics: Sequence[str], config: AnalysisConfig, ranks_sentences: bool
    ) -> None:
        self.texts, self.metrics, self.config = texts, metrics, config
        self.systems, self.documents = list(texts.systems), texts.by_document()
        self.wants_estimates = len(self.systems) > 1 or config.confidence
        names = list(dict.fromkeys([*metrics, RANKING_METRIC] if ranks_sentences else metrics))
        specs = select(names, config, texts.references[0])
        if "bleu" in metrics and config.tokenize != "none":
            _warn_of_tokenized_text(texts)
        segments = list(zip(*texts.systems.values(), *texts.references, strict=True))
        counted = count(specs, segments, len(self.systems), config.cores)
        self._specs = {spec.name: spec for spec in specs}
        self._statistics = {
            system: {name: own[place] for name, own in zip(names, counted, strict=True)}
            for place, system in enumerate(self.systems)
        }
        self.scores = {
            system: {s.name: summarize(s, own[s.name], len(texts.references)) for s in specs}
            for system, own in self._statistics.items()
        }
        self.labels = {name: score.label for name, score in self.scores[self.systems[0]].items()}

    def rank(self, system: str, metric: str) -> int:
        """The system's rank, from 1. Equal scores share a rank."""
        values = (own[metric].value for own in self.scores.values())
        ordered = sorted(values, reverse=metric not in _LOWER_IS_BETTER)
        return 1 + ordered.index(self.scores[system][metric].value)

    def best_first(self, metric: str) -> list[str]:
        return sorted(self.systems, key=lambda system: self.rank(system, metric))

    def signatures(self, with_resampling: bool) -> dict[str, str]:
        first, resampling = self.systems[0], ""
        if with_resampling and self.estimates[first]:
            from nmtkit.evaluate.significance import signature

            test = self.config.paired_test if len(self.systems) > 1 else "none"
            resampling = "|" + signature(test, self.config.seed)
        # After the count of references, where sacreBLEU has it.
        return {
            metric: self.scores[first][metric].signature.replace("|", resampling + "|", 1)
            for metric in self.metrics
        }

    @cached_property
    def estimates(self) -> dict[str, dict[str, "Estimate"]]:
        """Confidence intervals and p-values. Each system's are empty if there are too few lines."""
        from nmtkit.evaluate.significance import FEWEST_LINES, estimates

        found: dict[str, dict[str, Estimate]] = {system: {} for system in self.systems}
        if self.texts.lines < FEWEST_LINES:
            logger.info(f"Intervals and paired tests need at least {FEWEST_LINES} lines.")
            return found
        for metric in self.metrics:
            counts = [own[metric] for own in self._statistics.values()]
            measure = partial(value_of, self._specs[metric])
            best = self.systems.index(self.best_first(metric)[0])
            results = estimates(counts, measure, self.config.paired_test, self.config.seed, best)
            for system, estimate in zip(self.systems, results, strict=True):
                found[system][metric] = estimate
        return found

    @cached_property
    def lengths(self) -> tuple[str, list[LengthBucket]]:
        """What is counted, such as "source words", and the lines of each length."""
        side = "source" if self.texts.sources else "reference"
        lines, starts = self.texts.sources or self.texts.references[0], self.config.bucket_starts
        in_characters = unspaced_language(lines) is not None
        ends = [*(start - 1 for start in starts[1:]), None]
        buckets = [LengthBucket(start, end, []) for start, end in zip(starts, ends, strict=True)]
        for number, words in enumerate(map(str.split, lines)):
            length = sum(map(len, words)) if in_characters else len(words)
            buckets[bisect_right(starts, length) - 1].lines.append(number)
        return f"{side} {'characters' if in_characters else 'words'}", buckets

    def value_on(self, system: str, metric: str, lines: Sequence[int]) -> float | None:
        """The system's score on these lines alone, or None if there are none."""
        rows = map(self._statistics[system][metric].__getitem__, lines)
        return value_of(self._specs[metric], add_up(rows)) if lines else None

    @cached_property
    def sentences(self) -> dict[str, list[ScoredSentence]]:
        from nmtkit.evaluate.faults import FaultFinder

        texts, found = self.texts, {system: list[ScoredSentence]() for system in self.systems}
        finder = FaultFinder(texts.sources, texts.references[0], self.config.target_lang)
        specs = [spec._replace(for_sentences=True) for spec in self._specs.values()]
        for system, own in self._statistics.items():
            for line, translation in enumerate(texts.systems[system]):
                values = {spec.name: value_of(spec, own[spec.name][line]) for spec in specs}
                faults = finder.faults(
                    translation, texts.references_of(line), texts.source_of(line)
                )
                found[system].append(ScoredSentence(line, values, faults))
        return found

    def worst_first(self, system: str) -> list[ScoredSentence]:
        """The sentences that have text, by rising score, and the longer of two equals first."""
        translations, references = self.texts.systems[system], self.texts.references[0]
        with_text = (
            each
            for each in self.sentences[system]
            if translations[each.line].strip() or references[each.line].strip()
        )
        return sorted(with_text, key=lambda each: (each.rank_value, -len(references[each.line])))

    def very_bad(self, system: str) -> set[int]:
        limit = self.config.bad_below
        return {each.line for each in self.worst_first(system) if each.rank_value < limit}

    def distribution(self, system: str) -> Distribution:
        from nmtkit.evaluate.faults import FAULTS

        sentences = self.worst_first(system)
        percentiles = {
            metric: _percentiles([each.values[metric] for each in sentences])
            for metric in self._specs
        }
        faults: dict[str, int | None] = {
            fault: sum(fault in each.faults for each in sentences) for fault in FAULTS
        }
        if self.texts.sources is None:
            faults["copied"] = None
        total, very_bad = len(sentences), len(self.very_bad(system))
        return Distribution(total, percentiles, very_bad, faults, very_bad / max(total, 1))


def _percentiles(values: list[float]) -> dict[int, float]:
    import numpy as np

    if not values:
        return {}
    return dict(zip(PERCENTILES, np.percentile(values, PERCENTILES).tolist(), strict=True))


def _warn_of_tokenized_text(texts: Texts) -> None:
    named = [(repr(name), lines) for name, lines in texts.systems.items()]
    named.append(("the references", texts.references[0]))
    if tokenized := [name for name, lines in named if _looks_tokenized(sample_of(lines))]:
        logger.info(
            f"The text of {' and '.join(tokenized)} looks tokenized, so its BLEU cannot be "
            "compared with published figures. Detokenize it, or, if all of it is tokenized "
            "on purpose, add --tokenize none."
        )


def _looks_tokenized(lines: Sequence[str]) -> bool:
    stops = [line for line in map(str.rstrip, lines) if line.endswith((".", "。"))]
    loose_stops = sum(line.endswith((" .", " 。")) for line in stops)
    in_subwords = sum(bool(_SUBWORD_MARK.search(line)) for line in lines)
    return loose_stops >= max(_FEWEST_SIGNS, len(stops) / 2) or in_subwords >= _FEWEST_SIGNS

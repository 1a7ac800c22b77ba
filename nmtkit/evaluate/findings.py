"""What there is to say about each system.

A part is imported and worked out when it is first asked for, so a plain score pays for none.
"""

import logging
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from nmtkit.config.scoring import AnalysisConfig
from nmtkit.evaluate.evaluation import Evaluation, Texts
from nmtkit.evaluate.groups import Bucket, by_document, by_length
from nmtkit.evaluate.metrics import Score, value_of

if TYPE_CHECKING:
    from nmtkit.evaluate.significance import Estimate

PERCENTILES = (5, 25, 50, 75, 95)
# Sentences are ranked by it: a short line often shares no n-gram of words with a good reference.
RANKING_METRIC = "chrf"
_LOWER_IS_BETTER = {"ter"}

notices = logging.getLogger(__name__)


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

    @property
    def very_bad_share(self) -> float:
        return self.very_bad / max(self.sentences, 1)


class Findings:
    def __init__(
        self, texts: Texts, metrics: Sequence[str], config: AnalysisConfig, ranks_sentences: bool
    ) -> None:
        self.texts, self.metrics, self.config = texts, metrics, config
        self.systems = list(texts.systems)
        counted = dict.fromkeys([*metrics, RANKING_METRIC] if ranks_sentences else metrics)
        self._evaluation = Evaluation(texts, list(counted), config)

    @cached_property
    def scores(self) -> dict[str, list[Score]]:
        return {
            system: [self._evaluation.score(metric, system) for metric in self.metrics]
            for system in self.systems
        }

    @cached_property
    def ranks(self) -> dict[str, dict[str, int]]:
        """For each system and metric, from 1. Equal scores share a rank."""
        found: dict[str, dict[str, int]] = {system: {} for system in self.systems}
        for metric, scores in zip(
            self.metrics, zip(*self.scores.values(), strict=True), strict=True
        ):
            values = [score.value for score in scores]
            ordered = sorted(values, reverse=metric not in _LOWER_IS_BETTER)
            for system, value in zip(self.systems, values, strict=True):
                found[system][metric] = 1 + ordered.index(value)
        return found

    def best_first(self, metric: str) -> list[str]:
        return sorted(self.systems, key=lambda system: self.ranks[system][metric])

    @cached_property
    def labels(self) -> dict[str, str]:
        """The metrics' names for people."""
        evaluation = self._evaluation
        return {name: evaluation.score(name, self.systems[0]).label for name in evaluation.specs}

    @property
    def wants_estimates(self) -> bool:
        return len(self.systems) > 1 or self.config.confidence

    def signatures(self, with_resampling: bool) -> dict[str, str]:
        first, resampling = self.systems[0], ""
        if with_resampling and self.estimates[first]:
            from nmtkit.evaluate.significance import signature

            test = self.config.paired_test if len(self.systems) > 1 else "none"
            resampling = "|" + signature(test, self.config.seed)
        # After the count of references, where sacreBLEU has it.
        return {
            score.metric: score.signature.replace("|", resampling + "|", 1)
            for score in self.scores[first]
        }

    @cached_property
    def estimates(self) -> dict[str, dict[str, "Estimate"]]:
        """For each system and metric; nothing if there are too few lines."""
        from nmtkit.evaluate.significance import FEWEST_LINES, estimates

        found: dict[str, dict[str, Estimate]] = {system: {} for system in self.systems}
        if self.texts.lines < FEWEST_LINES:
            notices.info(f"Intervals and paired tests need at least {FEWEST_LINES} lines.")
            return found
        for metric in self.metrics:
            counts = list(self._evaluation.statistics[metric].values())
            measure = partial(value_of, self._evaluation.specs[metric])
            best = self.systems.index(self.best_first(metric)[0])
            results = estimates(counts, measure, self.config.paired_test, self.config.seed, best)
            for system, estimate in zip(self.systems, results, strict=True):
                found[system][metric] = estimate
        return found

    @cached_property
    def lengths(self) -> tuple[str, list[Bucket]]:
        return by_length(self.texts, self.config.bucket_starts)

    @cached_property
    def documents(self) -> dict[str, list[int]]:
        return by_document(self.texts.documents or [])

    def values_on(self, system: str, lines: Sequence[int]) -> dict[str, float | None]:
        return {name: self._evaluation.value_on(name, system, lines) for name in self.metrics}

    @cached_property
    def sentences(self) -> dict[str, list[ScoredSentence]]:
        return {system: self._sentences(system) for system in self.systems}

    def ranked(self, system: str) -> list[ScoredSentence]:
        """Worst first, and the longer of two equals. A line rightly left blank is no sentence."""
        translations, references = self.texts.systems[system], self.texts.references[0]
        with_text = (
            each
            for each in self.sentences[system]
            if translations[each.line].strip() or references[each.line].strip()
        )
        return sorted(with_text, key=lambda each: (each.rank_value, -len(references[each.line])))

    def very_bad(self, system: str) -> set[int]:
        return {
            each.line for each in self.ranked(system) if each.rank_value < self.config.bad_below
        }

    def distribution(self, system: str) -> Distribution:
        from nmtkit.evaluate.faults import FAULTS

        sentences = self.ranked(system)
        percentiles = {
            metric: _percentiles([each.values[metric] for each in sentences])
            for metric in self._evaluation.specs
        }
        faults: dict[str, int | None] = {
            fault: sum(fault in each.faults for each in sentences) for fault in FAULTS
        }
        if self.texts.sources is None:
            faults["copied"] = None
        return Distribution(len(sentences), percentiles, len(self.very_bad(system)), faults)

    def _sentences(self, system: str) -> list[ScoredSentence]:
        from nmtkit.evaluate.faults import FaultFinder

        texts, evaluation = self.texts, self._evaluation
        finder = FaultFinder(texts.sources, texts.references[0], self.config.target_lang)
        values = {name: evaluation.sentence_values(name, system) for name in evaluation.specs}
        return [
            ScoredSentence(
                line,
                {name: column[line] for name, column in values.items()},
                finder.faults(translation, texts.references_of(line), texts.source_of(line)),
            )
            for line, translation in enumerate(texts.systems[system])
        ]


def _percentiles(values: list[float]) -> dict[int, float]:
    import numpy as np

    if not values:
        return {}
    return dict(zip(PERCENTILES, np.percentile(values, PERCENTILES).tolist(), strict=True))

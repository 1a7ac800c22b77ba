"""BLEU, chrF and TER of a corpus: sacreBLEU's own figures, counted on all cores.

Counting and summing are kept apart through the underscored methods of a metric, on which
sacreBLEU's significance tests also rest.
"""

import signal
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from nmtkit.config.scoring import ScoreConfig
from nmtkit.errors import NmtkitError
from nmtkit.metrics.selection import MetricSpec, build, select

# One line: each system's hypothesis, then the references.
Segment = Sequence[str]
# For each segment, a metric's counts. They add up over any set of segments.
Statistics = list[list[float]]

# Few enough that their n-grams stay in the CPU's cache and are gone before they need collecting.
CHUNK_SEGMENTS = 16
SEGMENTS_PER_PROCESS = 200
# TER's search for shifts takes seconds at half this length, and grows with about its cube.
MAX_TER_WORDS = 1000


class Score(NamedTuple):
    metric: str  # As --metrics spells it.
    label: str
    value: float
    signature: str
    details: str


def corpus_bleu(hypotheses: Iterable[str], references: Iterable[str], language: str) -> float:
    """What `nmtkit score -t LANGUAGE` gives, computed in the calling process."""
    segments = list(zip(composed(hypotheses), composed(references), strict=True))
    if not segments:
        raise NmtkitError("There is nothing to score: hypotheses and references are empty.")
    [spec] = select(["bleu"], ScoreConfig(target_lang=language), [pair[1] for pair in segments])
    [[statistics]] = count([spec], segments, systems=1, cores=1)
    return summarize(spec, statistics, references=1).value


def composed(lines: Iterable[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def count(
    specs: Sequence[MetricSpec], segments: Sequence[Segment], systems: int, cores: int
) -> list[list[Statistics]]:
    """For each metric, the statistics of each system."""
    for spec in specs:
        build(spec)  # Before any worker does, so that a tokenizer's model is downloaded once.
        if spec.name == "ter":
            _refuse_long_lines(spec, segments)
    starts = range(0, len(segments), CHUNK_SEGMENTS)
    chunks = [segments[start : start + CHUNK_SEGMENTS] for start in starts]
    count_chunk = partial(_count_chunk, specs, systems)
    if (processes := min(cores, systems * len(segments) // SEGMENTS_PER_PROCESS)) > 1:
        from multiprocessing import Pool

        with Pool(processes, _leave_signals_to_parent) as pool:
            counted = pool.map(count_chunk, chunks)
    else:
        counted = list(map(count_chunk, chunks))
    return [
        [[row for chunk in metric for row in chunk[system]] for system in range(systems)]
        for metric in zip(*counted, strict=True)
    ]


def summarize(spec: MetricSpec, statistics: Statistics, references: int) -> Score:
    metric = build(spec)
    metric.num_refs = references  # For the signature; counting set it only in the workers.
    result = metric._compute_score_from_stats(add_up(statistics))
    signature = metric.get_signature().format()
    return Score(spec.name, result.name, result.score, signature, result._verbose)


def add_up(statistics: Iterable[list[float]]) -> list[float]:
    return list(map(sum, zip(*statistics, strict=True)))


def value_of(spec: MetricSpec, counts: list[float]) -> float:
    """The score of one segment's counts, or of a sum of them."""
    return build(spec)._compute_score_from_stats(counts).score


def _refuse_long_lines(ter: MetricSpec, segments: Sequence[Segment]) -> None:
    for number, segment in enumerate(segments, 1):
        long_texts = (text for text in segment if len(text) > MAX_TER_WORDS)
        tokenized = map(build(ter)._preprocess_segment, long_texts)
        if any(len(text.split()) > MAX_TER_WORDS for text in tokenized):
            raise NmtkitError(
                f"Line {number} has over {MAX_TER_WORDS:,} words, which is too long for TER. "
                "Put each sentence on a line of its own, or leave ter out of --metrics."
            )


def _count_chunk(
    specs: Sequence[MetricSpec], systems: int, segments: Sequence[Segment]
) -> list[list[Statistics]]:
    columns = list(zip(*segments, strict=True))
    counted = []
    for metric in map(build, specs):
        # The references' n-grams are found once for all systems.
        metric._ref_cache = metric._cache_references(columns[systems:])
        counted.append([metric._extract_corpus_statistics(own, None) for own in columns[:systems]])
    return counted


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

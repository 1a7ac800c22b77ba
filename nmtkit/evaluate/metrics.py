"""BLEU, chrF and TER of a corpus: sacreBLEU's own figures, counted on all cores.

Each line is counted once, and counts are summed for any set of lines. That takes the private
methods of sacreBLEU's metrics, which its own significance tests also use.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import batched
from typing import NamedTuple

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from nmtkit.config.scoring import ScoreConfig
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import HAN, KANA, UNSPACED_SCRIPTS, language_of
from nmtkit.text.lines import composed

logger = logging.getLogger(__name__)

LANGUAGE_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
# No tokenizer of sacreBLEU's finds the words of these without a download.
LANGUAGE_TOKENIZERS |= dict.fromkeys(UNSPACED_SCRIPTS, "char")
_LANGUAGE_NAMES = {"zh": "Chinese", "ja": "Japanese"} | UNSPACED_SCRIPTS | {"my": "Burmese"}

# Longer than nearly any word, so such a run is text that nobody has put spaces into.
_UNSPACED_RUNS = {"zh": f"[{KANA}{HAN}]{{5,}}"}
_UNSPACED_RUNS |= {code: rf"\p{{{script}}}{{12,}}" for code, script in UNSPACED_SCRIPTS.items()}
SAMPLED_LINES = 100

# One line: each system's hypothesis, then the references.
Versions = Sequence[str]
# For each segment, a metric's counts. They add up over any set of segments.
Statistics = list[list[float]]

# Few enough that their n-grams stay in the CPU's cache, and are freed before garbage collection.
CHUNK_SEGMENTS = 16
SEGMENTS_PER_PROCESS = 200
# TER's search for shifts takes seconds at half this length, and grows with about its cube.
MAX_TER_WORDS = 1000


class MetricSpec(NamedTuple):
    """All that is needed to build a metric again in another process."""

    name: str
    tokenizer: str = ""  # For BLEU.
    split_characters: bool = False  # For TER.
    for_sentences: bool = False  # For BLEU, which would give zero to any line of under four words.


@cache
def build(spec: MetricSpec) -> Metric:
    if spec.name == "bleu":
        # `force` silences advice on tokenized text, which names options that we do not have.
        return BLEU(tokenize=spec.tokenizer, force=True, effective_order=spec.for_sentences)
    if spec.name == "ter":
        return TER(normalized=spec.split_characters, asian_support=spec.split_characters)
    return CHRF()


def select(
    names: Sequence[str], config: ScoreConfig, references: Sequence[str]
) -> list[MetricSpec]:
    language = config.target_lang and language_of(config.target_lang)
    if not (language or config.tokenize) and (language := unspaced_language(references)):
        name = _LANGUAGE_NAMES[language]
        logger.info(f"The references look {name}, so they are scored as with -t {language}.")
    return [
        _bleu(config.tokenize, language)
        if name == "bleu"
        else MetricSpec(name, split_characters=language in ("zh", "ja"))
        for name in names
    ]


def sample_of(lines: Sequence[str]) -> Sequence[str]:
    return lines[:: len(lines) // SAMPLED_LINES + 1]


def unspaced_language(lines: Sequence[str]) -> str | None:
    """The text's language, if it has no spaces between words and so needs another tokenizer."""
    sample = "\n".join(sample_of(lines))
    if sample.isascii():
        return None
    for language, run in _UNSPACED_RUNS.items():
        if 3 * sum(map(len, regex.findall(run, sample))) >= len(sample):
            return "ja" if 10 * len(regex.findall(f"[{KANA}]", sample)) > len(sample) else language
    return None


@cache  # Validation asks again and again; the notice should come once.
def _bleu(tokenizer: str | None, language: str | None) -> MetricSpec:
    spec = MetricSpec("bleu", tokenizer or LANGUAGE_TOKENIZERS.get(language or "", "13a"))
    if not spec.tokenizer.endswith("-mecab"):
        return spec
    try:
        build(spec)
    except RuntimeError as error:
        missing = f"{spec.tokenizer} needs `pip install 'sacrebleu[{spec.tokenizer[:2]}]'`"
        if tokenizer:
            raise NmtkitError(f"--tokenize {missing}. Or use --tokenize char.") from error
        logger.info(f"BLEU counts characters (tok:char), because {missing}.")
        return MetricSpec("bleu", "char")
    return spec


class Score(NamedTuple):
    label: str
    value: float
    signature: str
    details: str


def corpus_bleu(hypotheses: Iterable[str], references: Iterable[str], language: str) -> float:
    """What `nmtkit score -t LANGUAGE` gives, computed in the calling process."""
    pairs = [tuple(map(composed, pair)) for pair in zip(hypotheses, references, strict=True)]
    if not pairs:
        raise NmtkitError("There is nothing to score: hypotheses and references are empty.")
    [spec] = select(["bleu"], ScoreConfig(target_lang=language), [pair[1] for pair in pairs])
    [[statistics]] = count([spec], pairs, systems=1, cores=1)
    return value_of(spec, add_up(statistics))


def count(
    specs: Sequence[MetricSpec], segments: Sequence[Versions], systems: int, cores: int
) -> list[list[Statistics]]:
    """For each metric, the statistics of each system."""
    for spec in specs:
        build(spec)  # Before any worker does, so that a tokenizer's model is downloaded once.
        if spec.name == "ter":
            _refuse_long_lines(spec, segments)
    count_chunk, chunks = partial(_count_chunk, specs, systems), batched(segments, CHUNK_SEGMENTS)
    counted: Iterable[list[list[Statistics]]]
    if (processes := min(cores, systems * len(segments) // SEGMENTS_PER_PROCESS)) > 1:
        from nmtkit.parallel import map_processes  # Late, for a quick score of a few lines.

        # All are queued at once, since one line may take TER as long as hundreds of others.
        counted = map_processes(count_chunk, chunks, processes, ahead=len(segments), fork=True)
    else:
        counted = map(count_chunk, chunks)
    return [
        [[row for chunk in metric for row in chunk[system]] for system in range(systems)]
        for metric in zip(*counted, strict=True)
    ]


def summarize(spec: MetricSpec, statistics: Statistics, references: int) -> Score:
    metric = build(spec)
    metric.num_refs = references  # For the signature; counting set it only in the workers.
    result = metric._compute_score_from_stats(add_up(statistics))
    signature = metric.get_signature().format()
    return Score(result.name, result.score, signature, result._verbose)


def add_up(statistics: Iterable[list[float]]) -> list[float]:
    return list(map(sum, zip(*statistics, strict=True)))


def value_of(spec: MetricSpec, counts: list[float]) -> float:
    """The score of one segment's counts, or of a sum of them."""
    return build(spec)._compute_score_from_stats(counts).score


def _refuse_long_lines(ter: MetricSpec, segments: Sequence[Versions]) -> None:
    for number, segment in enumerate(segments, 1):
        long_texts = (text for text in segment if len(text) > MAX_TER_WORDS)
        tokenized = map(build(ter)._preprocess_segment, long_texts)
        if any(len(text.split()) > MAX_TER_WORDS for text in tokenized):
            raise NmtkitError(
                f"Line {number} has over {MAX_TER_WORDS:,} words, which is too long for TER. "
                "Put each sentence on a line of its own, or leave ter out of --metrics."
            )


def _count_chunk(
    specs: Sequence[MetricSpec], systems: int, segments: Sequence[Versions]
) -> list[list[Statistics]]:
    columns = list(zip(*segments, strict=True))
    counted = []
    for metric in map(build, specs):
        # The references' n-grams are found once for all systems.
        metric._ref_cache = metric._cache_references(columns[systems:])
        counted.append([metric._extract_corpus_statistics(own, None) for own in columns[:systems]])
    return counted

"""Validation BLEU: that of `nmtkit score -t`, except where that could not tell models apart."""

from collections.abc import Iterable, Sequence
from statistics import median_high

from sacrebleu.metrics import BLEU

from nmtkit.config.scoring import ScoreConfig
from nmtkit.evaluate.metrics import (
    LANGUAGE_TOKENIZERS,
    add_up,
    build,
    composed,
    count,
    sample_of,
    select,
    unspaced_language,
)
from nmtkit.text.languages import language_of

USUAL_ORDER = 4


class ValidationBleu:
    """Set up by the references alone, so that all of a run's scores compare."""

    def __init__(self, references: Sequence[str], language: str, per_line: int = 1) -> None:
        sample = composed(sample_of([line for line in references if line.strip()]))
        # A data folder may call a side anything, such as `tgt`.
        if language_of(language) not in LANGUAGE_TOKENIZERS:
            language = unspaced_language(sample) or language
        [self.spec] = select(["bleu"], ScoreConfig(target_lang=language), sample)
        metric = build(self.spec)
        lengths = [len(metric._preprocess_segment(line).split()) for line in sample]
        # Targets of three words have no 4-grams, and even a perfect model would score zero.
        self.order = max(1, min(USUAL_ORDER, median_high(lengths or [0])))
        metric.num_refs = per_line
        name = "BLEU" if self.order == USUAL_ORDER else f"BLEU up to {self.order}-grams"
        self.signature = f"{name} {metric.get_signature().format()}"

    def score(self, hypotheses: Iterable[str], *references: Iterable[str]) -> float:
        segments = list(zip(*map(composed, (hypotheses, *references)), strict=True))
        [[statistics]] = count([self.spec], segments, systems=1, cores=1)
        length, reference_length, *ngrams = map(int, add_up(statistics))
        matches, totals = ngrams[:USUAL_ORDER], ngrams[USUAL_ORDER:]
        return BLEU.compute_bleu(
            matches, totals, length, reference_length, "exp", max_ngram_order=self.order
        ).score

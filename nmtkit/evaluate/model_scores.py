"""`nmtkit score -m`: what a model makes of given translations, written as it is computed."""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from itertools import starmap, tee
from pathlib import Path
from typing import Any

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.scoring import ForcedConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.evaluate.nbest import read_nbest, rerank
from nmtkit.evaluate.scorer import (
    TOO_LONG,
    Numbered,
    PairScore,
    Scorer,
    TextPair,
    with_context,
    with_pictures,
)
from nmtkit.models.loading import load_model
from nmtkit.terminal import Advance, progress
from nmtkit.text.lines import is_standard_stream, open_output, read_parallel
from nmtkit.vision.encoder import PictureEncoder
from nmtkit.vision.files import refuse_pictures

logger = logging.getLogger(__name__)


class ScoreTotals:
    """Scores pairs, and adds up those that have gone by."""

    def __init__(self, scorer: Scorer, advance: Advance) -> None:
        self._scorer, self._advance = scorer, advance
        self.lines = self.too_long = self._first_too_long = 0
        self.total = PairScore(0.0, 0)

    def score(self, pairs: Iterable[TextPair]) -> Iterator[PairScore]:
        for score in self._scorer.score(pairs):
            self.lines += 1
            self._advance(1)
            if score == TOO_LONG:
                self.too_long += 1
                self._first_too_long = self._first_too_long or self.lines
            else:
                self.total = PairScore._make(map(sum, zip(self.total, score, strict=True)))
            yield score

    def summary(self) -> Iterator[str]:
        log_prob, tokens, unknown = self.total
        perplexity = f", perplexity {self.total.perplexity:.4f}" if tokens else ""
        yield (
            f"Scored {counted(self.lines, 'line')} ({counted(tokens, 'token')}): "
            f"log-probability {log_prob:.2f}{perplexity}."
        )
        if unknown:
            yield f"Tokens that the model cannot spell, scored as its unknown token: {unknown:,}."
        if self.too_long:
            yield (
                f"Lines of over {MAX_POSITIONS:,} tokens, which score -inf and are not in the "
                f"total: {self.too_long:,}, the first being line {self._first_too_long:,}."
            )


def report_model_scores(
    model: str,
    source: Path,
    target: Path | None,
    documents: Path | None,
    images: Path | None,
    output: Path | None,
    config: ForcedConfig,
    encoding: str,
    as_json: bool,
) -> None:
    if is_standard_stream(source) and is_standard_stream(target):
        raise NmtkitError("Only one input can be standard input. Give the other as a file.")
    checkpoint = load_model(model, config.source_lang, config.target_lang)
    checkpoint.check_images(bool(images))
    if checkpoint.image_network:
        refuse_pictures([images or source], [output])
    scorer = Scorer(checkpoint, config)

    def score(pairs: Iterable[Numbered]) -> Iterator[PairScore]:
        if not checkpoint.image_network:
            return totals.score(pair for _, pair in pairs)
        return totals.score(
            with_pictures(pairs, PictureEncoder(checkpoint, config), source, images, encoding)
        )

    with open_output(output) as stream, progress("Scoring", hidden=stream.isatty()) as advance:
        totals = ScoreTotals(scorer, advance)
        if config.nbest:
            entries, ahead = tee(read_nbest(target, source, encoding))
            scores = score((e.sentence, TextPair(e.source, e.translation)) for e in ahead)
            stream.writelines(rerank(entries, scores, config))
        else:
            rows = read_parallel([source, target, *([documents] if documents else [])], encoding)
            pairs = with_context(rows, scorer.context) if documents else starmap(TextPair, rows)
            scores = score(enumerate(pairs))
            stream.writelines(_as_json(scores, totals) if as_json else map(_as_row, scores))
    for line in totals.summary():
        logger.info(line)


def _as_row(score: PairScore) -> str:
    return f"{score.log_prob:.4f}\t{score.tokens}\t{score.perplexity:.4f}\n"


def _as_json(scores: Iterable[PairScore], totals: ScoreTotals) -> Iterator[str]:
    """One object, in pieces, so that no corpus is held in memory."""
    yield '{"pairs": ['
    for number, score in enumerate(scores):
        yield f"{',' if number else ''}\n  {json.dumps(_describe(score))}"
    figures = {**_describe(totals.total), "lines": totals.lines, "too_long": totals.too_long}
    yield "\n], " + json.dumps(figures).removeprefix("{") + "\n"


def _describe(score: PairScore) -> dict[str, Any]:
    figures = {"log_prob": score.log_prob, "tokens": score.tokens, "perplexity": score.perplexity}
    return {key: value if math.isfinite(value) else None for key, value in figures.items()}

"""`nmtkit score -m`: a model's scores of given translations, written as they are computed."""

import json
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, groupby, starmap, tee
from pathlib import Path
from typing import Any

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.scoring import ForcedConfig
from nmtkit.errors import counted
from nmtkit.evaluate.nbest import read_nbest, rerank
from nmtkit.evaluate.scorer import TOO_LONG, PairScore, Scorer, TextPair
from nmtkit.models.loading import load_model
from nmtkit.terminal import Advance, progress
from nmtkit.text.documents import DocumentBoundaries, document_name
from nmtkit.text.languages import has_letters
from nmtkit.text.lines import (
    input_name,
    open_output,
    read_lines,
    read_parallel,
    refuse_shared_stdin,
    side_by_side,
)
from nmtkit.vision.encoder import PictureEncoder
from nmtkit.vision.files import PictureFile, refuse_pictures

_LINES_AT_ONCE = 256  # Whose pictures go through the image network together.

logger = logging.getLogger(__name__)


class ScoreTotals:
    """The sums over all pairs so far, for the closing summary."""

    lines = too_long = _first_too_long = 0
    total = PairScore(0.0, 0)

    def counting(self, scores: Iterable[PairScore], advance: Advance) -> Iterator[PairScore]:
        """The same scores, each added to the sums as it passes."""
        for score in scores:
            self.lines += 1
            advance(1)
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
    refuse_shared_stdin([source, target, *filter(None, [documents, images])])
    checkpoint = load_model(model, config.source_lang, config.target_lang)
    checkpoint.check_images(bool(images))
    if checkpoint.image_network:
        refuse_pictures([images or source], [output])
    scorer = Scorer(checkpoint, config)
    by_line: Iterable[list[TextPair]]  # An n-best list has several pairs for a source line.
    if config.nbest:
        entries, ahead = tee(read_nbest(target, source, encoding))
        groups = groupby(ahead, lambda entry: entry.sentence)
        by_line = ([TextPair(e.source, e.translation) for e in group] for _, group in groups)
    else:
        rows = read_parallel([source, target, *filter(None, [documents])], encoding)
        pairs = _with_context(rows, scorer.context) if documents else starmap(TextPair, rows)
        by_line = ([pair] for pair in pairs)
    if checkpoint.image_network:
        encoder = PictureEncoder(checkpoint, config)
        by_line = _with_pictures(by_line, encoder, source, images, encoding)

    with open_output(output) as stream, progress("Scoring", hidden=stream.isatty()) as advance:
        totals = ScoreTotals()
        scores = totals.counting(scorer.score(chain.from_iterable(by_line)), advance)
        if config.nbest:
            stream.writelines(rerank(entries, scores, config))
        else:
            stream.writelines(_as_json(scores, totals) if as_json else map(_as_row, scores))
    for line in totals.summary():
        logger.info(line)


def _with_context(rows: Iterable[Sequence[str]], count: int) -> Iterator[TextPair]:
    """Each row of a source, a target and a document's name, with up to `count` earlier pairs."""
    earlier: deque[tuple[str, str]] = deque(maxlen=count)
    boundaries = DocumentBoundaries()
    for source, target, name in rows:
        if boundaries.begins(document_name(name), not source.strip()):
            earlier.clear()
        yield TextPair(source, target, tuple(earlier))
        if has_letters(source):  # As in `translate`, other lines are no context.
            earlier.append((source, target))


def _with_pictures(
    by_line: Iterable[list[TextPair]],
    encoder: PictureEncoder,
    source: Path,
    images: Path | None,
    encoding: str,
) -> Iterator[list[TextPair]]:
    """Give each line's pairs its picture. Without `images`, the source is the picture's path."""
    name = input_name(images or source)
    if images:
        inputs = [(input_name(source), by_line), (name, read_lines(images, encoding))]
        rows = side_by_side(inputs, "Give --images one path for each line of --source.")
    else:
        rows = (([pair._replace(source="") for pair in own], own[0].source) for own in by_line)
    for block in batched(enumerate(rows, 1), _LINES_AT_ONCE):
        pictures = {
            number: PictureFile.listed(path, f"{name}, line {number}")
            for number, (pairs, path) in block
            if any((path + pair.source + pair.target).strip() for pair in pairs)
        }
        cells = dict(zip(pictures, encoder.cells(list(pictures.values())), strict=True))
        for number, (pairs, _) in block:
            yield [pair._replace(picture=cells.get(number)) for pair in pairs]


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

"""Heat maps of attention over a sentence or a photo, ready for a terminal, page or figure."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from rich.cells import cell_len, set_cell_size

from nmtkit.align.inputs import Line
from nmtkit.align.models import AlignmentModels
from nmtkit.engine.alignment import (
    MAX_TOKENS,
    Alignment,
    Grain,
    TokenGrouper,
    TokenLinks,
    chosen_attention,
    tokens_of,
)
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features, Floats
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_blocks
from nmtkit.terminal import progress, sanitize
from nmtkit.text.links import Gold, Link, LinkScore
from nmtkit.text.sentences import sentence_ranges
from nmtkit.vision.files import PictureFile

# A longer line would make a map too large to read.
PARAGRAPH_CHARACTERS = 300

Mark = Literal["link", "right", "wrong", "missed", "possible"]
GOLD_LEGEND: dict[Mark, str] = {
    "right": "right link",
    "wrong": "wrong link",
    "missed": "missed sure link",
    "possible": "other possible link",
}

_PHOTO_SIDE = 320
_LINES_AT_ONCE = 64
# How much of the photo is hidden where a word's attention is zero.
_DARKEST = 0.78


class Place(NamedTuple):
    line: int
    sentence: int | None = None

    def __str__(self) -> str:
        return f"Line {self.line}" + (f", sentence {self.sentence}" if self.sentence else "")


class HeatMap(NamedTuple):
    place: Place
    source: str
    target: str
    columns: list[str]
    rows: list[str]
    shares: Floats | None  # [rows, columns], from 0 to 1.
    probabilities: Floats | None  # [rows]
    links: list[Link]
    gold: Gold | None

    @classmethod
    def of(cls, place: Place, alignment: Alignment, gold: Gold | None) -> Self:
        source, target = alignment.texts
        columns, rows = ([sanitize(unit.text) for unit in side] for side in alignment.units)
        log_probs = alignment.log_probs
        return cls(
            place,
            sanitize(source),
            sanitize(target),
            columns,
            rows,
            alignment.weights,
            None if log_probs is None else np.exp(log_probs),
            alignment.links,
            gold,
        )

    @property
    def title(self) -> str:
        score = f": {LinkScore().add(self.links, self.gold)}" if self.gold else ""
        return f"{self.place}{score}"

    def marks(self) -> Iterator[tuple[int, int, Mark]]:
        """The column, row and kind of each link, found or gold."""
        if self.gold is None:
            yield from ((*link, "link") for link in self.links)
            return
        for link in self.links:
            yield (*link, "right" if link in self.gold.possible else "wrong")
        for link in sorted(self.gold.possible.difference(self.links)):
            yield (*link, "missed" if link in self.gold.sure else "possible")

    @property
    def why_no_map(self) -> str:
        if not (self.columns and self.rows):
            return f"No map: the {'translation' if self.columns else 'source'} is empty."
        return f"No map: over {MAX_TOKENS:,} tokens. Put each sentence on a line of its own."


def heat_maps(
    models: AlignmentModels, lines: Iterable[Line], score: LinkScore
) -> Iterator[HeatMap]:
    grain: Grain = "subwords" if models.config.subwords else "readable"
    for place, reading, gold in read_sentences(models, lines, score):
        yield HeatMap.of(place, models.aligner.align(reading, "words" if gold else grain), gold)


def read_sentences(
    models: AlignmentModels, lines: Iterable[Line], score: LinkScore
) -> Iterator[tuple[Place, TokenLinks, Gold | None]]:
    """Run the models on each sentence. Links are added to `score` where there are gold ones."""
    sentences, ahead = tee(_by_sentence(models, lines))
    readings = models.aligner.read(((line.source, line.target) for _, line in ahead), scores=True)
    for (place, line), reading in zip(sentences, readings, strict=True):
        if line.gold:
            score.add(models.aligner.align(reading, "words").links, line.gold)
        yield place, reading, line.gold


def _by_sentence(models: AlignmentModels, lines: Iterable[Line]) -> Iterator[tuple[Place, Line]]:
    """The lines, with a long one split into sentences if both sides have equally many."""
    for line in models.with_targets(lines):
        sources, targets = [line.source], [line.target]
        if len(line.source) > PARAGRAPH_CHARACTERS and not line.gold:
            sources = _split(line.source, models.direction.source)
            targets = _split(line.target, models.direction.target)
        if len(sources) == len(targets) > 1:
            for sentence, pair in enumerate(zip(sources, targets, strict=True), 1):
                yield Place(line.number, sentence), Line(line.number, *pair)
        else:
            yield Place(line.number), line


def _split(text: str, language: str) -> list[str]:
    return [text[start:end].strip() for start, end in sentence_ranges(text, [language])]


def is_right_to_left(text: str) -> bool:
    """Judged by most of its letters, since an Arabic sentence may begin with a Latin name."""
    kinds = list(map(unicodedata.bidirectional, text))
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def shortened(label: str, width: int) -> str:
    return label if cell_len(label) <= width else set_cell_size(label, width - 1) + "…"


class WordAttention(NamedTuple):
    text: str
    weights: Floats  # [rows, columns]; what they lack of 1 went to the rest of the source.

    @property
    def share(self) -> str:
        return f"{self.weights.sum():.0%}"

    def mask(self) -> Image.Image:
        """A black pixel for each cell, which is more transparent where attention is higher."""
        opacity = _DARKEST * (1 - self.weights / (self.weights.max() + 1e-20))
        mask = Image.new("RGBA", (opacity.shape[1], opacity.shape[0]))
        mask.putalpha(Image.fromarray(np.rint(255 * opacity).astype(np.uint8)))
        return mask


class PhotoAttention(NamedTuple):
    title: str
    source: str  # Empty for a caption.
    target: str
    photo: Image.Image
    words: list[WordAttention]


def photo_attention(
    models: AlignmentModels, lines: Sequence[Line], list_name: str
) -> Iterator[PhotoAttention]:
    translator, checkpoint, config = models.translator, models.checkpoint, models.config
    assert translator.pipeline.pictures
    encoder, grouper = translator.pipeline.pictures, TokenGrouper(checkpoint.tokenizers.target)
    decoder = ForcedDecoder(translator.engine.models[0], checkpoint.input_format(models.direction))

    def attend(line: Line, picture: PictureFile, cells: Features) -> PhotoAttention:
        source, words = "" if checkpoint.captions else line.source, grouper.words(line.target)
        [ids] = checkpoint.tokenizers.source.encode([source])
        pair = TokenPair(ids, tokens_of(words), picture=cells)
        if max(len(pair.source), len(pair.target)) >= MAX_TOKENS:
            raise NmtkitError(
                f"Line {line.number} has over {MAX_TOKENS:,} tokens. Leave it out with --lines."
            )
        [forced], grid = decoder.force([pair], attention=True), encoder.record
        assert forced.prompt_attention is not None
        steps, start, attended = chosen_attention(forced.prompt_attention, config), 0, []
        for text, own in grouper.divide(words, "subwords" if config.subwords else "readable"):
            weights = steps[start : (start := start + len(own))].mean(axis=0)
            attended.append(WordAttention(sanitize(text), weights.reshape(grid.rows, grid.columns)))
        title = f"Line {line.number}: {sanitize(picture.path)}"
        photo = picture.thumbnail(_PHOTO_SIDE)
        return PhotoAttention(title, sanitize(source), sanitize(line.target), photo, attended)

    with progress("Drawing", len(lines)) as advance:
        for block in in_blocks(lines, _LINES_AT_ONCE):
            pictures = [PictureFile.listed(e.image, f"{list_name}, line {e.number}") for e in block]
            cells = encoder.cells(pictures)
            yield from map(attend, list(models.with_targets(block)), pictures, cells)
            advance(len(block))

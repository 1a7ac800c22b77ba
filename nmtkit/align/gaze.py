"""Where on its photo each word looked, the same for every medium."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmtkit.align.inputs import Line
from nmtkit.align.models import Models
from nmtkit.config.translation import ModelUse
from nmtkit.engine.alignment import (
    MAX_TOKENS,
    TokenGroup,
    TokenGrouper,
    chosen_attention,
    tokens_of,
)
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features, Floats
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_blocks
from nmtkit.terminal import progress, sanitize
from nmtkit.translate.translator import Translator
from nmtkit.vision.files import PictureFile

_PHOTO_SIDE = 320
_LINES_AT_ONCE = 64
# How much of the photo is hidden where a word did not look at all.
_DARKEST = 0.78


class Look(NamedTuple):
    word: str
    weights: Floats  # [rows, columns]; what they lack of 1 went to the rest of the source.

    @property
    def share(self) -> str:
        return f"{self.weights.sum():.0%}"

    def veil(self) -> Image.Image:
        """A pixel for each cell: black, and clear where the word looked most."""
        opacity = _DARKEST * (1 - self.weights / (self.weights.max() + 1e-20))
        veil = Image.new("RGBA", (opacity.shape[1], opacity.shape[0]))
        veil.putalpha(Image.fromarray(np.rint(255 * opacity).astype(np.uint8)))
        return veil


class Gaze(NamedTuple):
    title: str
    source: str  # Empty for a caption.
    target: str
    photo: Image.Image
    looks: list[Look]


class Onlooker:
    def __init__(self, models: Models, list_name: str) -> None:
        self._models, self._list_name, checkpoint = models, list_name, models.checkpoint
        self._translator = Translator(checkpoint, **ModelUse.values_in(models.config))
        assert self._translator.pipeline.pictures
        self._viewer, self._captions = self._translator.pipeline.pictures, checkpoint.captions
        self._teacher = ForcedDecoder(
            self._translator.engine.models[0], checkpoint.input_format(models.direction)
        )
        self._segmenter = TokenGrouper(checkpoint.tokenizers.target)

    def gazes(self, lines: Sequence[Line]) -> Iterator[Gaze]:
        with progress("Drawing", len(lines)) as advance:
            for block in in_blocks(lines, _LINES_AT_ONCE):
                pictures = list(map(self._picture, block))
                cells = self._viewer.cells(pictures)
                yield from map(self._gaze, self._with_targets(block), pictures, cells)
                advance(len(block))

    def _picture(self, line: Line) -> PictureFile:
        return PictureFile.listed(line.image, f"{self._list_name}, line {line.number}")

    def _with_targets(self, lines: list[Line]) -> list[Line]:
        if not self._models.translates:
            return lines
        images = None if self._captions else [line.image for line in lines]
        targets = self._translator.translate([line.source for line in lines], images=images)
        return [line._replace(target=target) for line, target in zip(lines, targets, strict=True)]

    def _gaze(self, line: Line, picture: PictureFile, cells: Features) -> Gaze:
        source, segmenter = "" if self._captions else line.source, self._segmenter
        words = segmenter.words(line.target)
        units = segmenter.divide(words, "subwords" if self._models.config.subwords else "readable")
        [ids] = self._teacher.format.tokenizers.source.encode([source])
        pair = TokenPair(ids, tokens_of(words), picture=cells)
        if max(len(pair.source), len(pair.target)) >= MAX_TOKENS:
            raise NmtkitError(
                f"Line {line.number} has over {MAX_TOKENS:,} tokens. Leave it out with --lines."
            )
        title = f"Line {line.number}: {sanitize(picture.path)}"
        photo, looks = picture.thumbnail(_PHOTO_SIDE), list(self._looks(pair, units))
        return Gaze(title, sanitize(source), sanitize(line.target), photo, looks)

    def _looks(self, pair: TokenPair, units: list[TokenGroup]) -> Iterator[Look]:
        [forced], grid = self._teacher.force([pair], attention=True), self._viewer.record
        assert forced.prompt_attention is not None
        steps, start = chosen_attention(forced.prompt_attention, self._models.config), 0
        for text, ids in units:
            weights = steps[start : (start := start + len(ids))].mean(axis=0)
            yield Look(sanitize(text), weights.reshape(grid.rows, grid.columns))

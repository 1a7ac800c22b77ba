"""Each word's attention on its photo, the same for every medium."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmtkit.align.inputs import Line
from nmtkit.align.models import Models
from nmtkit.engine.alignment import MAX_TOKENS, TokenGrouper, chosen_attention, tokens_of
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features, Floats
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_blocks
from nmtkit.terminal import progress, sanitize
from nmtkit.vision.files import PictureFile

_PHOTO_SIDE = 320
_LINES_AT_ONCE = 64
# How much of the photo is hidden where a word did not look at all.
_DARKEST = 0.78


class WordAttention(NamedTuple):
    text: str
    weights: Floats  # [rows, columns]; what they lack of 1 went to the rest of the source.

    @property
    def share(self) -> str:
        return f"{self.weights.sum():.0%}"

    def mask(self) -> Image.Image:
        """A pixel for each cell: black, and clear where the word looked most."""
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
    models: Models, lines: Sequence[Line], list_name: str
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

"""Heat maps, or attention on photos, as one HTML page that needs no other file."""

import base64
import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TextIO

import numpy as np
from PIL import Image

from nmtkit.align.heat_map import (
    GOLD_LEGEND,
    HeatMap,
    PhotoAttention,
    Place,
    is_right_to_left,
    read_sentences,
)
from nmtkit.align.inputs import Line
from nmtkit.align.models import AlignmentModels
from nmtkit.engine.alignment import AttentionAligner, Grain, TokenGroup, TokenLinks
from nmtkit.kernels.interface import Floats
from nmtkit.pages import render
from nmtkit.terminal import progress, sanitize
from nmtkit.text.links import Gold, LinkScore

# Fainter cells cannot be told from the background, and would be most of the file.
FAINTEST_PERCENT = 2


def write_heat_maps(
    models: AlignmentModels, lines: Sequence[Line], score: LinkScore, stream: TextIO
) -> None:
    """The page holds each sentence as JSON, and draws one at a time."""

    def records() -> Iterator[dict[str, Any]]:
        with progress("Drawing", len(lines)) as advance:
            for place, reading, gold in read_sentences(models, lines, score):
                advance(int(place.sentence in (None, 1)))
                yield _record(models.aligner, place, reading, gold)

    pieces = render(
        "heat_map.html",
        title=sanitize(" and ".join(filter(None, models.names))),
        languages=models.direction[:2],
        start={key: getattr(models.config, key) for key in ("layer", "head", "step", "subwords")},
        score=score if any(line.gold for line in lines) else None,
        legend=GOLD_LEGEND,
        records=records(),
    )
    stream.writelines(pieces)


def write_photos(photos: Iterable[PhotoAttention], model: str, stream: TextIO) -> None:
    """Write a page that holds each photo once, and a small mask over it for each word."""
    functions = {"embedded": _embedded, "is_right_to_left": is_right_to_left}
    stream.writelines(render("photos.html", photos=photos, title=sanitize(model), **functions))


def _embedded(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _record(
    aligner: AttentionAligner, place: Place, reading: TokenLinks, gold: Gold | None
) -> dict[str, Any]:
    """All that the page knows of one sentence."""
    grains: dict[str, Grain] = {"words": "words" if gold else "readable", "subwords": "subwords"}
    views, maps = {}, {}
    for name, grain in grains.items():
        alignment = aligner.align(reading, grain)
        heat_map = maps[name] = HeatMap.of(place, alignment, gold if name == "words" else None)
        if heat_map.shares is not None and heat_map.probabilities is not None:
            views[name] = {
                "columns": _labels(heat_map.columns, alignment.units[0], reading.words[0]),
                "rows": _labels(heat_map.rows, alignment.units[1], reading.words[1]),
                "shares": _packed(heat_map.shares),
                "probabilities": np.rint(100 * heat_map.probabilities).astype(int).tolist(),
                "marks": list(heat_map.marks()),
            }
    words = maps["words"]
    record = {
        "line": place.line,
        "anchor": "-".join(str(part) for part in ("line", *place) if part),
        "title": words.title,
        "texts": [words.source, words.target],
        "directions": ["rtl" if is_right_to_left(text) else "ltr" for text in reading.texts],
    }
    if reading.attention is None:
        return record | {"note": words.why_no_map}
    attention = {"shape": reading.attention.shape, "attention": _packed(reading.attention)}
    return record | views | attention


def _labels(
    texts: list[str], units: list[TokenGroup], words: list[TokenGroup]
) -> list[tuple[str, int, int]]:
    """Each unit's text, its number of tokens, and whether a space follows it."""
    word_ends = set(accumulate(len(word.ids) for word in words))
    ends = accumulate(len(unit.ids) for unit in units)
    return [
        (text, len(unit.ids), int(end in word_ends))
        for text, unit, end in zip(texts, units, ends, strict=True)
    ]


def _packed(shares: Floats) -> str:
    """A byte for each percentage, deflated."""
    percents = np.rint(100 * shares).astype(np.uint8)
    percents[percents < FAINTEST_PERCENT] = 0
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(deflater.compress(percents.tobytes()) + deflater.flush()).decode()

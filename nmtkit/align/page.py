"""Heat maps as one HTML page, which holds each sentence as JSON and draws one at a time."""

import base64
import zlib
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TextIO

import numpy as np

from nmtkit.align.heat_map import GOLD_LEGEND, HeatMap, Place, is_right_to_left
from nmtkit.align.models import Models
from nmtkit.engine.alignment import AttentionAligner, Grain, TokenGroup, TokenLinks
from nmtkit.kernels.interface import Floats
from nmtkit.pages.rendering import render
from nmtkit.terminal import sanitize
from nmtkit.text.links import Gold, LinkScore

# Fainter cells cannot be told from the background, and would be most of the file.
FAINTEST_PERCENT = 2


def sentence_record(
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


def write_page(
    records: Iterable[dict[str, Any]], models: Models, score: LinkScore | None, stream: TextIO
) -> None:
    """`score` may be complete only when the records have been read."""
    start = {name: getattr(models.config, name) for name in ("layer", "head", "step", "subwords")}
    title = sanitize(" and ".join(filter(None, models.names)))
    values = {"title": title, "languages": models.direction[:2], "start": start, "score": score}
    stream.writelines(render("align/page.html", records=records, legend=GOLD_LEGEND, **values))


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

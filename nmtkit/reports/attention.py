"""From a model and text to heat maps, in the terminal or on a page."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path

from nmtkit.checkpoint import Direction
from nmtkit.config.attention import AttentionConfig
from nmtkit.config.translation import ModelUse
from nmtkit.reports.attention_page import write_page
from nmtkit.reports.attention_terminal import print_maps
from nmtkit.reports.heat_map import HeatMap, Place
from nmtkit.reports.progress import Advance, progress
from nmtkit.text.lines import is_standard_stream, open_output
from nmtkit.text.sentences import sentence_ranges
from nmtkit.translation.translator import Translator

# A longer line would make a map too large to read.
PARAGRAPH_CHARACTERS = 300

logger = logging.getLogger(__name__)


def show_attention(
    model: str,
    sources: Sequence[str],
    targets: Sequence[str] | None,
    page: Path | None,
    config: AttentionConfig,
) -> None:
    """Without `targets` the model translates. Without `page` the maps go to stdout."""
    use = {option.name: getattr(config, option.name) for option in ModelUse.options()}
    translator = Translator(model, **use)
    with open_output(page) as stream:
        maps = _heat_maps(translator, sources, targets, config)
        if page is None:
            print_maps(maps, stream)
            return
        with progress("Drawing", len(sources)) as advance:
            write_page(_counted(maps, advance), model, stream)
    if not is_standard_stream(page):
        logger.info("Wrote %s.", page)


def _heat_maps(
    translator: Translator,
    sources: Sequence[str],
    targets: Iterable[str] | None,
    config: AttentionConfig,
) -> Iterator[HeatMap]:
    if targets is None:
        targets = (translations[0].text for translations in translator.stream(sources))
    places, texts = tee(_sentences(zip(sources, targets, strict=True), translator.direction))
    alignments = translator.aligner.align(
        (pair for _, pair in texts), "subwords" if config.subwords else "readable", scores=True
    )
    return map(HeatMap.of, (place for place, _ in places), alignments)


def _sentences(
    lines: Iterable[tuple[str, str]], direction: Direction
) -> Iterator[tuple[Place, tuple[str, str]]]:
    """Lines that have text. A paragraph comes by sentence, if both sides have equally many."""
    for line, (source, target) in enumerate(lines, 1):
        sources, targets = [source], [target]
        if len(source) > PARAGRAPH_CHARACTERS:
            sources, targets = _split(source, direction.source), _split(target, direction.target)
        if len(sources) == len(targets) > 1:
            for sentence, pair in enumerate(zip(sources, targets, strict=True), 1):
                yield Place(line, sentence), pair
        elif source.strip() or target.strip():
            yield Place(line), (source, target)


def _split(text: str, language: str) -> list[str]:
    return [text[start:end].strip() for start, end in sentence_ranges(text, language)]


def _counted(maps: Iterator[HeatMap], advance: Advance) -> Iterator[HeatMap]:
    done = 0
    for heat_map in maps:
        advance(heat_map.place.line - done)
        done = heat_map.place.line
        yield heat_map

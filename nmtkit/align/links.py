"""Links for a whole corpus, in Pharaoh format and scored against gold ones."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import TextIO

from nmtkit.align.inputs import Line
from nmtkit.align.models import AlignmentModels
from nmtkit.engine.alignment import MAX_TOKENS
from nmtkit.parallel import map_blocks
from nmtkit.terminal import progress
from nmtkit.text.links import Link, LinkScore, pharaoh

BLOCK_LINES = 256

logger = logging.getLogger(__name__)


def link_lines(models: AlignmentModels, lines: Iterable[Line], stream: TextIO | None) -> LinkScore:
    """Write each line's links to `stream`, and score them against any gold ones.

    The workers are processes, since with a small model much of the time is spent in Python.
    """
    cores = models.config.cores if models.backends[0].device == "cpu" else 1
    blocks = map_blocks(partial(_link, models), models.with_targets(lines), cores, BLOCK_LINES)
    score, too_long = LinkScore(), []
    with progress("Aligning", hidden=bool(stream and stream.isatty())) as advance:
        for block in blocks:
            for line, links in block:
                if links is None:
                    too_long.append(line.number)
                if line.gold and not line.is_blank:
                    score.add(links or [], line.gold)
            if stream:
                stream.write("".join(pharaoh(links or []) + "\n" for _, links in block))
            advance(len(block))
    if too_long:
        logger.info(
            "Lines left without links for having over %s tokens on a side: %s, first at line %s.",
            *(f"{number:,}" for number in (MAX_TOKENS, len(too_long), too_long[0])),
        )
    return score


def _link(models: AlignmentModels, lines: list[Line]) -> list[tuple[Line, list[Link] | None]]:
    """Each line with its links, or with None if it is too long."""
    aligner, pairs = models.aligner, [(line.source, line.target) for line in lines]
    with models.backends[0].on_one_core(), models.backends[-1].on_one_core():
        links = [
            aligner.align(reading, "words").links
            if reading.evidence or not all(reading.words)
            else None
            for reading in aligner.read(pairs)
        ]
    return list(zip(lines, links, strict=True))

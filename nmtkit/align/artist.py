"""From models and lines to heat maps, in the terminal, on a page or in a picture."""

from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path

from nmtkit.align.heat_map import HeatMap, Place
from nmtkit.align.inputs import Line
from nmtkit.align.models import Models
from nmtkit.align.page import sentence_record, write_page
from nmtkit.align.terminal import print_maps
from nmtkit.engine.alignment import Grain, TokenLinks
from nmtkit.errors import NmtkitError
from nmtkit.terminal import progress
from nmtkit.text.lines import open_output
from nmtkit.text.links import Gold, LinkScore
from nmtkit.text.sentences import sentence_ranges

PICTURE_LINES = 50
# A longer line would make a map too large to read.
PARAGRAPH_CHARACTERS = 300

Sentence = tuple[Place, TokenLinks, Gold | None]


class Artist:
    """Draws lines, and scores the links of those that have gold ones."""

    def __init__(self, models: Models, lines: Iterable[Line]) -> None:
        self._models, self._lines = models, [line for line in lines if not line.is_blank]
        self.score = LinkScore()

    def terminal(self, output: Path | None) -> None:
        with open_output(output) as stream:
            print_maps(self._maps(self._sentences()), stream)

    def page(self, output: Path | None) -> None:
        models = self._models
        with open_output(output) as stream:
            records = (sentence_record(models.aligner, *each) for each in self._counted())
            score = self.score if any(line.gold for line in self._lines) else None
            write_page(records, models, score, stream)

    def picture(self, output: Path, kind: str) -> None:
        from nmtkit.align.picture import write_picture

        self._check_count(output)
        write_picture(list(self._maps(self._sentences())), output, kind)

    def on_photos(self, list_name: str, output: Path | None, kind: str) -> None:
        """Where each word looked, as a page or a picture."""
        from nmtkit.align.gaze import Onlooker
        from nmtkit.align.gaze_page import write_gaze_page

        gazes = Onlooker(self._models, list_name).gazes(self._lines)
        if output and kind != "html":
            from nmtkit.align.gaze_picture import write_gaze_picture

            self._check_count(output)
            write_gaze_picture(list(gazes), output, kind)
        else:
            with open_output(output) as stream:
                write_gaze_page(gazes, self._models.names[0], stream)

    def _check_count(self, output: Path) -> None:
        if not (count := len(self._lines)):
            raise NmtkitError("The input has no sentences to draw.")
        if count > PICTURE_LINES:
            raise NmtkitError(
                f"A picture holds up to {PICTURE_LINES} lines, and the input has {count:,}. "
                f"Choose some, as with --lines 1-3, or write {output.with_suffix('.html')}."
            )

    def _maps(self, sentences: Iterable[Sentence]) -> Iterator[HeatMap]:
        for place, reading, gold in sentences:
            grain: Grain = "subwords" if self._models.config.subwords else "readable"
            alignment = self._models.aligner.align(reading, "words" if gold else grain)
            yield HeatMap.of(place, alignment, gold)

    def _counted(self) -> Iterator[Sentence]:
        with progress("Drawing", len(self._lines)) as advance:
            for place, reading, gold in self._sentences():
                advance(int(place.sentence in (None, 1)))
                yield place, reading, gold

    def _sentences(self) -> Iterator[Sentence]:
        aligner = self._models.aligner
        parts, texts = tee(self._parts())
        readings = aligner.read(((line.source, line.target) for _, line in texts), scores=True)
        for (place, line), reading in zip(parts, readings, strict=True):
            if line.gold:
                self.score.add(aligner.align(reading, "words").links, line.gold)
            yield place, reading, line.gold

    def _parts(self) -> Iterator[tuple[Place, Line]]:
        """A paragraph comes by sentence, if both sides have equally many."""
        direction = self._models.direction
        for line in self._models.with_targets(self._lines):
            sources, targets = [line.source], [line.target]
            if len(line.source) > PARAGRAPH_CHARACTERS and not line.gold:
                sources = _split(sources[0], direction.source)
                targets = _split(targets[0], direction.target)
            if len(sources) == len(targets) > 1:
                for sentence, pair in enumerate(zip(sources, targets, strict=True), 1):
                    yield Place(line.number, sentence), Line(line.number, *pair)
            else:
                yield Place(line.number), line


def _split(text: str, language: str) -> list[str]:
    return [text[start:end].strip() for start, end in sentence_ranges(text, [language])]

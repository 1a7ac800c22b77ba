"""Segments, which the pipeline translates, and how plain lines become them and get a direction."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice, repeat, tee
from typing import TYPE_CHECKING, Any, NamedTuple

from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.parallel import in_weighed_blocks
from nmtkit.text.documents import Context, DocumentBoundaries
from nmtkit.text.languages import ANY_LANGUAGE, USUAL_SOURCE, Direction, split_tag, tag_of
from nmtkit.text.lines import side_by_side
from nmtkit.text.spans import Span

if TYPE_CHECKING:
    from nmtkit.vision.files import PictureFile

BLOCK_LINES = 256
_BLOCK_CHARACTERS = 100_000
# What may be given beside the lines, and what to say if it has too few or too many items.
_BESIDE = {
    "prefixes": "one prefix for each line; it may be empty",
    "documents": "each line's document",
    "images": "the path of each line's picture",
}


class Directions:
    """With a pivot, a line's direction is the second leg of its way."""

    def __init__(self, checkpoints: Sequence[Checkpoint], config: TranslationConfig) -> None:
        self._config, (self._checkpoint, *self._others) = config, checkpoints
        self.context = _context(checkpoints, config)  # The most earlier sentences to read.
        self._known: dict[str | None, Direction] = {}
        self._tagged = self._checkpoint.targets if self._checkpoint.targets[1:] else []
        self.to_pivot = None
        if config.pivot:
            self.to_pivot = self._checkpoint.direction(config.source_lang, config.pivot)
        try:
            self.default: Direction | None = self._towards(config.target_lang)
        except NmtkitError:
            if config.target_lang or not self._tagged:
                raise
            self.default = None  # Every line may yet name its own.

    @property
    def sources(self) -> list[str]:
        """The languages that the input may be in."""
        given = self._config.source_lang
        if given and (first := self.to_pivot or self.default):
            return [first.source]
        read = dict.fromkeys(each.source for each in self._checkpoint.directions)
        return [given] if given else [*read] or [USUAL_SOURCE]

    def of_line(self, line: str) -> tuple[Direction | None, str]:
        """Its direction, and the line without the tag that chose it."""
        target, text = split_tag(line, self._tagged) if self._tagged else (None, line)
        if not target and (self.default or not line.strip()):
            return self.default, text
        try:
            return self._towards(target), text
        except NmtkitError as error:
            hint = "" if target else f" A line may also begin with {tag_of(self._tagged[0])}."
            raise NmtkitError(f"{error}{hint}") from None

    def finished_in(self, direction: Direction | None) -> list[str]:
        """The languages of text that this leg has no need to translate."""
        legs = [direction, self.default] if direction == self.to_pivot else [direction]
        return [leg.target for leg in legs if leg] if direction else []

    def _towards(self, target: str | None) -> Direction:
        if target not in self._known:
            source = self._config.pivot or self._config.source_lang
            direction = self._checkpoint.direction(source, target)
            for other in self._others:
                _refuse_other_direction(direction, other)
            self._known[target] = direction
        return self._known[target]


def languages_of(model: Checkpoint, config: TranslationConfig) -> tuple[str | None, str | None]:
    """The source and the target language, as far as the flags and the model settle them."""
    source, target = config.source_lang, config.target_lang
    sources, targets = (
        {each[side] for each in model.directions} - {ANY_LANGUAGE} for side in (0, 1)
    )
    return (
        source or (sources.pop() if len(sources) == 1 else None),
        target or (targets.pop() if len(targets) == 1 else None),
    )


def _refuse_other_direction(direction: Direction, member: Checkpoint) -> None:
    source = None if direction.source == ANY_LANGUAGE else direction.source
    try:
        own = member.direction(source, direction.target)
    except NmtkitError as error:
        raise NmtkitError(
            f"The models of an ensemble must share their languages. {error}"
        ) from None
    if (own.prompt, own.start) != (direction.prompt, direction.start):
        raise NmtkitError("The models of an ensemble must be asked for a language in the same way.")


def _context(checkpoints: Sequence[Checkpoint], config: TranslationConfig) -> int:
    trained = min(checkpoint.context for checkpoint in checkpoints)
    context = trained if config.context is None else config.context
    if context > trained:
        raise NmtkitError(
            f"This model was trained to read {counted(trained, 'earlier sentence')}, so it cannot "
            f"take --context {context}. Train one after `nmtkit preprocess --context {context}`."
        )
    if context and config.pivot:
        raise NmtkitError("--pivot reads no context. Add --context 0, or pipe two commands.")
    return context


class Segment(NamedTuple):
    """A line, a cell of a table or a block of a page. It may hold several sentences."""

    text: str
    direction: Direction | None  # A blank segment may have none.
    number: int = 0  # In its input, from 0. Messages name it, and it seeds sampling.
    spans: Sequence[Span] | None = None  # What is protected. With None, patterns find that.
    prefix: str = ""  # What its translation must begin with.
    picture: str = ""  # A path, or a number in a data folder.
    # What precedes it in its document. With None, it follows the segment before it.
    context: Context | None = ()


def line_blocks[Item](
    lines: Iterable[Item], length: Callable[[Any], int] = len
) -> Iterator[list[Item]]:
    """Fewer lines go together if they are whole documents, so that memory stays bounded."""
    return in_weighed_blocks(lines, length, _BLOCK_CHARACTERS, BLOCK_LINES)


def read_segments(
    directions: Directions,
    name: str,
    blocks: Iterable[list[str]],
    beside: Mapping[str, tuple[str, Iterable[Any]]],
    finite: bool = True,
) -> Iterator[list[Segment]]:
    """From the blocks of lines of the input `name`, and the named inputs of each kind `beside` it.

    A block is cut where a document that began before it ends, so that the rest needs no earlier
    translation and can be given to another process.
    """
    blocks, copy = tee(blocks)
    remedy = f"Give {', and '.join(_BESIDE[kind] for kind in beside)}."
    rows = side_by_side([(name, chain.from_iterable(copy)), *beside.values()], remedy, finite)
    numbers, boundaries = count(), DocumentBoundaries()

    def segment(line: str, prefix: str, document: Hashable, picture: Any) -> Segment:
        number = next(numbers)
        try:
            direction, text = directions.of_line(line)
        except NmtkitError as error:
            raise NmtkitError(f"Line {number + 1}: {error}") from None
        begins = not directions.context or boundaries.begins(
            (document, direction), not text.strip()
        )
        return Segment(text, direction, number, None, prefix, str(picture), () if begins else None)

    for block in blocks:
        _, *others = zip(*islice(rows, len(block)), strict=True)
        columns = dict(zip(beside, others, strict=True))
        segments = list(map(segment, block, *(columns.get(kind, repeat("")) for kind in _BESIDE)))
        cut = next((n for n, each in enumerate(segments) if each.context is not None), 0)
        yield from filter(None, (segments[:cut], segments[cut:]))
    next(rows, None)  # Refuses any surplus beside the lines.


def following(context: Context | None, segments: Sequence[Segment]) -> Sequence[Segment]:
    """A block that goes on with a document, made independent of the block before it."""
    return segments if context is None else [segments[0]._replace(context=context), *segments[1:]]


def picture_files(segments: Sequence[Segment]) -> dict[int, "PictureFile"]:
    """By the place of each segment that is not blank. A caption's text is its picture's path."""
    from nmtkit.vision.files import PictureFile

    return {
        place: PictureFile.listed(each.picture or each.text, f"Line {each.number + 1}")
        for place, each in enumerate(segments)
        if each.text.strip()
    }

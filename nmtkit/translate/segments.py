"""Segments, which the pipeline translates, and how plain lines become them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice, repeat, tee
from typing import TYPE_CHECKING, Any, NamedTuple

from nmtkit.errors import NmtkitError
from nmtkit.parallel import Item
from nmtkit.text.documents import Context, DocumentBoundaries
from nmtkit.text.languages import Direction
from nmtkit.text.lines import side_by_side
from nmtkit.text.spans import Span
from nmtkit.translate.directions import Directions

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


def in_blocks(lines: Iterable[Item], length: Callable[[Any], int] = len) -> Iterator[list[Item]]:
    """Fewer lines go together if they are whole documents, so that memory stays bounded."""
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += length(line)
        if len(block) == BLOCK_LINES or size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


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

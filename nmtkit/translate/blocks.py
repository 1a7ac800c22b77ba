"""Lines that are submitted together, and how documents run through them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nmtkit.text.documents import Context
from nmtkit.text.languages import Direction

BLOCK_LINES = 256
_BLOCK_CHARACTERS = 100_000


class Block(NamedTuple):
    """The fields from `lines` to `opens` have an item for each line, or are empty."""

    first: int  # The first line's number in the whole input, from 0; it seeds sampling.
    lines: Sequence[str]
    prefixes: Sequence[str] = ()  # What each translation must begin with.
    payload: Sequence[Any] = ()  # The caller's own.
    documents: Sequence[Hashable] = ()
    images: Sequence[str] = ()  # Paths, or numbers in a data folder.
    directions: Sequence[Direction | None] = ()  # A blank line may have none.
    opens: Sequence[bool] = ()  # Whether the line begins a document.
    # Going in: what precedes the block, if that is not the block before. Coming out: what ends it.
    context: Context | None = None

    @property
    def continues(self) -> bool:
        """Whether its first line needs the translation of an earlier one."""
        return bool(self.opens) and not self.opens[0]

    def part(self, start: int, stop: int | None = None) -> "Block":
        by_line: list[Any] = list(self[1:-1])
        return Block(self.first + start, *(items[start:stop] for items in by_line))


def in_blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Fewer lines go together if they are whole documents, so that memory stays bounded."""
    block: list[str] = []
    size = 0
    for line in lines:
        block.append(line)
        size += len(line)
        if len(block) == BLOCK_LINES or size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def in_documents(blocks: Iterable[Block]) -> Iterator[Block]:
    """Mark where documents begin: at a blank line, a new name or a new direction.

    A block is cut where its first document ends, so that the rest can be given to another process.
    """
    previous = None
    for block in blocks:
        opens = []
        names = block.documents or [None] * len(block.lines)
        for line, *current in zip(block.lines, names, block.directions, strict=True):
            opens.append(current != previous or not line.strip())
            previous = current
        block = block._replace(opens=opens)
        if block.continues and True in opens:
            yield block.part(0, end := opens.index(True))
            block = block.part(end)
        yield block

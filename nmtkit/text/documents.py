"""Where one document ends and the next begins, in text that has a sentence on each line."""

from collections.abc import Hashable, Sequence

from nmtkit.text.lines import normalize

# The sentences before one in its document, oldest first: each one's source and translation.
Context = Sequence[Sequence[str]]


def document_name(line: str) -> str:
    """From a line of a `--docs` file. WMT's have a domain and a name, with a tab between them."""
    return normalize(" ".join(line.split()))


class DocumentBoundaries:
    """Ask for each line in turn. A document begins with a new name, and at a blank line."""

    def __init__(self) -> None:
        self._current: tuple[Hashable] | None = None

    def begins(self, name: Hashable, is_blank: bool = False) -> bool:
        previous, self._current = self._current, (name,)
        return is_blank or previous != self._current

    def end(self) -> None:
        """The next line begins a document, whatever its name."""
        self._current = None

"""Where one document ends and the next begins, in text that has a sentence on each line."""

from collections.abc import Hashable, Sequence

from nmtkit.text.lines import normalize

# The sentences before one in its document, oldest first: each one's source and translation.
Context = Sequence[Sequence[str]]


def document_name(line: str) -> str:
    """The name in a line of a `--docs` file. WMT's lines have a domain, a tab and a name."""
    return normalize(" ".join(line.split()))


class DocumentBoundaries:
    """Call `begins` for each line in turn. A new name or a blank line begins a document."""

    def __init__(self) -> None:
        self._current: tuple[Hashable] | None = None

    def begins(self, name: Hashable, is_blank: bool = False) -> bool:
        previous, self._current = self._current, (name,)
        return is_blank or previous != self._current

    def end(self) -> None:
        """The next line begins a document, whatever its name."""
        self._current = None

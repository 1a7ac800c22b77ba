"""The files of a test set, read side by side, and a name for each system."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nmtkit.errors import NmtkitError, counted
from nmtkit.text.documents import document_name
from nmtkit.text.lines import composed, input_name, is_standard_stream, read_parallel

logger = logging.getLogger(__name__)


class Texts(NamedTuple):
    """Line N of each list belongs with line N of the others. Lines are numbered from 0."""

    systems: dict[str, list[str]]
    references: list[list[str]]
    sources: list[str] | None = None
    documents: list[str] | None = None  # The name of each line's document.

    @property
    def lines(self) -> int:
        return len(next(iter(self.systems.values())))

    @property
    def blank_references(self) -> list[list[int]]:
        """For each reference, its lines with no text."""
        return [[n for n, line in enumerate(own) if not line.strip()] for own in self.references]

    def references_of(self, line: int) -> list[str]:
        return [reference[line] for reference in self.references]

    def source_of(self, line: int) -> str | None:
        return self.sources[line] if self.sources else None

    def by_document(self) -> dict[str, list[int]]:
        documents: dict[str, list[int]] = {}
        for line, name in enumerate(map(document_name, self.documents or ())):
            documents.setdefault(name, []).append(line)
        return documents


def read_texts(
    systems: Sequence[Path | None],
    names: Sequence[str],
    references: Sequence[Path],
    source: Path | None,
    documents: Path | None,
    encoding: str,
) -> Texts:
    """Read the files of a test set. Without `names`, systems are named after their files."""
    if names and not len(systems) == len(names) == len(set(names)):
        raise NmtkitError(
            f"Give --name once for each of the {len(systems)} systems, in their order, "
            "and no name twice."
        )
    paths = [*systems, *references, *filter(None, [source, documents])]
    if not (rows := list(read_parallel(paths, encoding))):
        raise NmtkitError("There is nothing to score: the files are empty.")
    columns = (list(map(composed, column)) for column in zip(*rows, strict=True))
    named: dict[str, list[str]] = {}
    for place, name in enumerate(names or short_names(systems), 1):
        named[f"{name} ({place})" if name in named else name] = next(columns)
    return Texts(
        named,
        [next(columns) for _ in references],
        next(columns) if source else None,
        next(columns) if documents else None,
    )


def warn_of_blank_references(texts: Texts, references: Sequence[Path]) -> None:
    for path, blank in zip(references, texts.blank_references, strict=True):
        if blank:
            translated = sum(any(own[n].strip() for own in texts.systems.values()) for n in blank)
            logger.warning(
                f"{input_name(path)} is blank in {len(blank):,} of "
                f"{counted(texts.lines, 'line')}, first in line {blank[0] + 1:,}."
                + f" In {translated:,} of those a translation has text, which matches nothing "
                "there. Check that the files are aligned." * bool(translated)
            )


def short_names(paths: Sequence[Path | None]) -> list[str]:
    """The paths without the folders that they all share."""
    files = [Path(input_name(path)).absolute() for path in paths if not is_standard_stream(path)]
    shared = os.path.commonpath([file.parent for file in files]) if files else ""
    names = (
        input_name(path) if is_standard_stream(path) else os.path.relpath(str(path), shared)
        for path in paths
    )
    # A file's name may be in any encoding, and output is UTF-8.
    return [os.fsencode(name).decode(errors="replace") for name in names]

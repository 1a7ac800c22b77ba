"""The files of a test set, read side by side, and a name for each system."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nmtkit.errors import NmtkitError, counted
from nmtkit.evaluate.evaluation import Texts
from nmtkit.evaluate.metrics import composed
from nmtkit.text.lines import input_name, is_standard_stream, read_parallel


class TestFiles(NamedTuple):
    systems: Sequence[Path | None]
    names: Sequence[str]  # Of the systems, or none.
    references: Sequence[Path]
    source: Path | None
    documents: Path | None

    @property
    def paths(self) -> list[Path | None]:
        return [*self.systems, *self.references, *filter(None, [self.source, self.documents])]

    def read(self, encoding: str) -> Texts:
        names = self._names()
        if not (rows := list(read_parallel(self.paths, encoding))):
            raise NmtkitError("There is nothing to score: the files are empty.")
        columns = map(composed, zip(*rows, strict=True))
        return Texts(
            {name: next(columns) for name in names},
            [next(columns) for _ in self.references],
            next(columns) if self.source else None,
            next(columns) if self.documents else None,
        )

    def notice_blank_references(self, texts: Texts) -> None:
        for path, blank in zip(self.references, texts.blank_references, strict=True):
            if blank:
                translated = sum(
                    any(own[n].strip() for own in texts.systems.values()) for n in blank
                )
                logging.getLogger(__name__).warning(
                    f"{input_name(path)} is blank in {len(blank):,} of "
                    f"{counted(texts.lines, 'line')}, first in line {blank[0] + 1:,}."
                    + f" In {translated:,} of those a translation has text, which matches nothing "
                    "there. Check that the files are aligned." * bool(translated)
                )

    def _names(self) -> list[str]:
        if self.names and not len(self.systems) == len(self.names) == len(set(self.names)):
            raise NmtkitError(
                f"Give --name once for each of the {len(self.systems)} systems, in their order, "
                "and no name twice."
            )
        if self.names:
            return list(self.names)
        names: list[str] = []
        for place, name in enumerate(short_names(self.systems), 1):
            names.append(f"{name} ({place})" if name in names else name)
        return names


def short_names(paths: Sequence[Path | None]) -> list[str]:
    """Without the folders that all of them are in."""
    files = [Path(input_name(path)).absolute() for path in paths if not is_standard_stream(path)]
    shared = os.path.commonpath([file.parent for file in files]) if files else ""
    names = (
        input_name(path) if is_standard_stream(path) else os.path.relpath(str(path), shared)
        for path in paths
    )
    # A file's name may be in any encoding, and output is UTF-8.
    return [os.fsencode(name).decode(errors="replace") for name in names]

"""Finding and reading sentence pairs: a file for each language, or one TSV file."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.config.preparation import Languages
from nmtkit.errors import NmtkitError
from nmtkit.preparation.workers import in_blocks
from nmtkit.text.lines import (
    changed,
    input_name,
    is_standard_stream,
    read_lines,
    read_parallel,
    side_by_side,
)

_COMPRESSIONS = ("", ".gz", ".xz", ".zst", ".bz2")
_HEADER_SEARCH_LINES = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Pair = tuple[str, ...]  # A source, a target, and a line of each side file.


class Missing(NmtkitError):
    """There are no files of the name that was looked for."""


@dataclass(frozen=True)
class ParallelText:
    paths: tuple[Path, ...]
    languages: Languages
    encoding: str
    columns: tuple[int, int] | None = (0, 1)  # Of a table without a header, if they are known.
    side_files: tuple[Path, ...] = ()  # Each has a line for each pair.

    @classmethod
    def find(cls, prefix: str, languages: Languages, encoding: str) -> Self:
        names = [f"{prefix}.{language}" for language in languages]
        source, target = map(_find_file, names)
        if source and target:
            return cls((source, target), languages, encoding)
        stem, _, language = prefix.removesuffix(_compression(prefix)).rpartition(".")
        if language in languages and all(_find_file(f"{stem}.{each}") for each in languages):
            raise NmtkitError(f"{prefix} is one side of a corpus. Give the prefix alone: {stem}")
        if table := _find_file(f"{prefix}.tsv") or _find_file(prefix):
            return cls((table,), languages, encoding)
        missing = [name for name, path in zip(names, (source, target), strict=True) if not path]
        raise Missing(
            f"Cannot find {' or '.join(missing)}, plain or compressed, nor {prefix}.tsv. "
            "Give the files' name up to the language code, or a TSV file."
        )

    @classmethod
    def find_among_pairs(cls, prefix: str, languages: Languages, encoding: str) -> Self:
        """Files that are named for the pair, as fairseq's are, come first."""
        for named, columns in (languages, (0, 1)), (languages[::-1], (1, 0)):
            own = f"{prefix}.{'-'.join(named)}"
            if any(_find_file(f"{own}.{ending}") for ending in (*languages, "tsv")):
                return replace(cls.find(own, languages, encoding), columns=columns)
        text = cls.find(prefix, languages, encoding)
        if not all(map(Path.is_file, text.paths)):
            raise NmtkitError(f"{text} may be read for several pairs, so it cannot be a pipe.")
        text = replace(text, columns=None)
        next(iter(text), None)  # A table may lack this pair.
        return text

    def with_side_file(self, suffix: str, purpose: str) -> Self:
        name = str(self.paths[0]).removesuffix(_compression(str(self.paths[0])))
        stem = name.removesuffix(f".{self.languages[0]}" if self.paths[1:] else ".tsv")
        if not (path := _find_file(f"{stem}.{suffix}")):
            raise NmtkitError(f"Cannot find {stem}.{suffix}, which must give {purpose}.")
        return replace(self, side_files=(*self.side_files, path))

    def __str__(self) -> str:
        return " and ".join(map(input_name, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        if self.paths[1:]:
            return read_parallel(self.paths + self.side_files, self.encoding)
        if not self.side_files:
            return self._read_table()
        sides = [map(itemgetter(side), rows) for side, rows in enumerate(tee(self._read_table()))]
        beside = [read_lines(path, self.encoding) for path in self.side_files]
        return side_by_side(self.paths * 2 + self.side_files, [*sides, *beside])

    def rereadable(self, scratch: Path) -> "ParallelText":
        """This text, or a copy in `scratch` if it comes through a pipe."""
        paths = self.paths + self.side_files
        if all(path.is_file() and not is_standard_stream(path) for path in paths):
            return self
        return self.copied(self, scratch, 2 + len(self.side_files))

    def copied(self, rows: Iterable[Pair], scratch: Path, columns: int) -> "ParallelText":
        copies = tuple(scratch / str(number) for number in range(columns))
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in copies]
            for row in rows:
                for file, line in zip(files, row, strict=True):
                    file.write(f"{line}\n".encode())
        return ParallelText(copies[:2], self.languages, "utf-8", side_files=copies[2:])

    @property
    def header_lines(self) -> int:
        """Before the first pair. They are not counted in a pipe, which can be read only once."""
        if self.paths[1:] or is_standard_stream(self.paths[0]) or not self.paths[0].is_file():
            return 0
        top = islice(read_lines(self.paths[0], self.encoding), _HEADER_SEARCH_LINES)
        return self._layout(list(top)).header_line

    def _read_table(self) -> Iterator[Pair]:
        lines = read_lines(self.paths[0], self.encoding)
        top = list(islice(lines, _HEADER_SEARCH_LINES))
        layout = self._layout(top)
        rows = chain(top[layout.header_line :], lines)
        for number, line in enumerate(rows, layout.header_line + 1):
            cells = line.split("\t") if line.strip() else [""] * layout.width
            if len(cells) <= max(layout.columns) or "".join(cells[layout.width :]).strip():
                raise NmtkitError(
                    f"{self}, line {number}: expected {layout.width} tab-separated columns and "
                    f"found {len(cells)}. Give a source and a target on each line, or head the "
                    f"columns to use with {' and '.join(self.languages)}."
                )
            yield tuple(_unquote(cells[column], layout.all_quoted) for column in layout.columns)

    def _layout(self, top: list[str]) -> "_Layout":
        for number, line in enumerate(top, 1):
            cells = [cell.strip(' "').lower() for cell in line.split("\t")]
            headings = [[language.lower() for language in self.languages]]
            if self.columns:
                headings.append([("source", "target")[column] for column in self.columns])
            for source, target in headings:
                if source != target and source in cells and target in cells:
                    columns = cells.index(source), cells.index(target)
                    return _Layout(number, columns, len(cells), line.startswith('"'))
        if self.columns is None:
            raise Missing(
                f"{self} has no columns headed {' and '.join(self.languages)}. Head each column "
                f"with its language, or name a file for each pair, as in train.en-de.tsv."
            )
        return _Layout(columns=self.columns)


class Unchanging:
    """Text that must be the same each time that it is read."""

    def __init__(self, text: ParallelText) -> None:
        self.text = text
        self._digests: set[int] = set()

    def __iter__(self) -> Iterator[Pair]:
        digest = 0
        for block in in_blocks(self.text):
            digest = hash((digest, *block))
            yield from block
        self._digests.add(digest)
        if len(self._digests) > 1:
            raise changed(" or ".join(map(str, self.text.paths + self.text.side_files)))


class _Layout(NamedTuple):
    header_line: int = 0
    columns: tuple[int, int] = (0, 1)
    width: int = 2
    all_quoted: bool = False


def _unquote(cell: str, all_quoted: bool) -> str:
    """Undo a spreadsheet's quoting. The csv module would also strip the quotes off speech."""
    if (quoted := _QUOTED.fullmatch(cell)) and (all_quoted or '""' in quoted[1]):
        return quoted[1].replace('""', '"')
    return cell


def _compression(name: str) -> str:
    return max(filter(name.endswith, _COMPRESSIONS))


def _find_file(name: str) -> Path | None:
    for path in (Path(name + suffix) for suffix in _COMPRESSIONS):
        if is_standard_stream(path) or (path.exists() and not path.is_dir()):
            return path
    return None

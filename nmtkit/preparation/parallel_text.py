"""Finding and reading sentence pairs: a file for each language, or one TSV file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.errors import NmtkitError
from nmtkit.text.lines import input_name, is_standard_stream, read_lines, read_parallel

_COMPRESSIONS = ("", ".gz", ".xz", ".zst", ".bz2")
_HEADER_SEARCH_LINES = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Pair = tuple[str, ...]


@dataclass(frozen=True)
class ParallelText:
    paths: tuple[Path, ...]
    languages: tuple[str, str]
    encoding: str

    @classmethod
    def find(cls, prefix: str, languages: tuple[str, str], encoding: str) -> Self:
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
        raise NmtkitError(
            f"Cannot find {' or '.join(missing)}, plain or compressed, nor {prefix}.tsv. "
            "Give the files' name up to the language code, or a TSV file."
        )

    def __str__(self) -> str:
        return " and ".join(map(input_name, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        if len(self.paths) == 1:
            return self._read_table()
        return read_parallel(self.paths, self.encoding)

    def rereadable(self, scratch: Path) -> "ParallelText":
        """This text, or a copy in `scratch` if it comes through a pipe."""
        if all(path.is_file() and not is_standard_stream(path) for path in self.paths):
            return self
        copies = scratch / "source", scratch / "target"
        with copies[0].open("wb") as sources, copies[1].open("wb") as targets:
            for source, target in self:
                sources.write(f"{source}\n".encode())
                targets.write(f"{target}\n".encode())
        return ParallelText(copies, self.languages, "utf-8")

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
            for source, target in (map(str.lower, self.languages), ("source", "target")):
                if source != target and source in cells and target in cells:
                    columns = cells.index(source), cells.index(target)
                    return _Layout(number, columns, len(cells), line.startswith('"'))
        return _Layout()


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

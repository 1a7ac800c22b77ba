"""Finding and reading sentence pairs: a file for each language, or one TSV file."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

from nmtkit.errors import NmtkitError
from nmtkit.text.lines import input_name, is_standard_stream, read_lines, read_parallel

_COMPRESSIONS = ("", ".gz", ".xz", ".zst", ".bz2")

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
        rows = enumerate(read_lines(self.paths[0], self.encoding), 1)
        if not (first := next(rows, None)):
            return
        header = [cell.strip().lower() for cell in first[1].split("\t")]
        if columns := self._named_columns(header):
            width = len(header)
        else:
            columns, width, rows = (0, 1), 2, chain([first], rows)  # type: ignore[assignment]
        for number, line in rows:
            cells = line.split("\t") if line.strip() else [""] * width
            if len(cells) <= max(columns) or "".join(cells[width:]).strip():
                raise NmtkitError(
                    f"{self}, line {number}: expected {width} tab-separated columns and found "
                    f"{len(cells)}. Give a source and a target on each line, or head the columns "
                    f"to use with {' and '.join(self.languages)}."
                )
            yield cells[columns[0]], cells[columns[1]]

    def _named_columns(self, header: list[str]) -> tuple[int, int] | None:
        for source, target in (map(str.lower, self.languages), ("source", "target")):
            if source != target and source in header and target in header:
                return header.index(source), header.index(target)
        return None


def _find_file(name: str) -> Path | None:
    for path in (Path(name + suffix) for suffix in _COMPRESSIONS):
        if is_standard_stream(path) or (path.exists() and not path.is_dir()):
            return path
    return None
